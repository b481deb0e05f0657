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

/* Who called the innermost wrapper, as xpfo_outside_check() defines that word. */
enum os_caller os_caller_of(bool (*is_wrapper)(const void *function));
