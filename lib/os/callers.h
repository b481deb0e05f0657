/* SPDX-License-Identifier: MIT */
/* Finding out, from the calling thread's frames, on whose behalf it is about to wait. */
#pragma once

#include "util/base.h"

/* Follows os_unwind_init(). */
void os_callers_init(void);

enum os_caller {
	OS_PROGRAM,
	OS_CALLBACK, /* the program, called back by libc or the loader, which may hold a lock */
	OS_PROVIDER, /* the library that provides malloc, unless it is known to be allocating */
	OS_RUNTIME,  /* libxpfo, libc, an allocator or a signal handler */
};

/* Where the program's frames end. Either may be NULL. */
struct os_bounds {
	const void *base; /* __builtin_dwarf_cfa() of the frame that called the program */
	const void *top;  /* of a stack that it was called on */
};

/* Who called the innermost wrapper, as xpfo_outside_check() defines that word. */
enum os_caller os_caller_of(bool (*is_wrapper)(const void *function), struct os_bounds bounds);

/* Calls the program from a frame that os_caller_of() knows, so that a tail call of fn's is not taken for libxpfo's. */
void os_call_program(void (*fn)(void *arg, int err), void *arg, int err);
