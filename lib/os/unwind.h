/* SPDX-License-Identifier: MIT */
/*
 * Finding out, in a signal handler, whether the interrupted code may hold a lock of the runtime's: of libc, the dynamic
 * loader, the library that provides malloc, or libxpfo.
 */
#pragma once

#include <ucontext.h>

#include "util/ranges.h"

/* Finds the runtime's code. on_diversion must not return. */
void os_unwind_init(void (*on_diversion)(void));

/* The code of the shared library that holds addr; empty if that is the program's, or nobody's. */
struct range os_code_around(uintptr_t addr);

/* Whether pc is in one of n ranges of code. */
bool os_lies_in(uintptr_t pc, const struct range *code, size_t n);

/* The loader counts as libc. */
bool os_is_libc(uintptr_t pc);
bool os_is_libxpfo(uintptr_t pc);

/* Whether this is the start of malloc or one of its kin. */
bool os_is_allocator(uintptr_t function);

/* The instruction that was interrupted. */
const void *os_pc_of(const ucontext_t *context);

/*
 * Calls fn(arg, err), of which fn may take less, and returns what it left as a result. The program's code is always
 * called through this, so one that ends in a tail call is still known by its return address, os_program_return.
 */
void *os_call_program(void (*fn)(void), void *arg, int err);
extern HIDDEN const char os_program_return[];

struct os_work {
	void (*fn)(void *arg);
	void *arg;
};

/* The same for a struct os_work. */
void os_run_work(void *work);

/*
 * Whether the interrupted code may hold the unwinder's lock, which it takes once a JIT has registered frames. It looks
 * at a few words from sp up, and none from top on. *doubts starts at 0 for each call.
 */
bool os_may_be_unwinding(const ucontext_t *context, const char *sp, const char *top, unsigned *doubts);

/* What lies between the interrupted instruction and a given frame. */
struct os_frames {
	bool in_runtime; /* the instruction is the runtime's */
	bool in_malloc;  /* some frame is one of malloc's or its kin's */
	uintptr_t *exit; /* the return address by which the runtime is left for good, or NULL */
};

/* base is __builtin_dwarf_cfa() of the frame to stop at. */
struct os_frames os_unwind(ucontext_t *context, const void *base);

/* For the handler of faults. If the fault is os_unwind()'s, on a damaged stack, that returns what it has so far. */
void os_unwind_give_up(void);

/* Makes that return go to on_diversion. */
void os_divert(struct os_frames frames);
