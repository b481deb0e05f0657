/* SPDX-License-Identifier: MIT */
/* Running code that may be cut short. */
#pragma once

#include <setjmp.h>
#include <xpfo/fault.h>

#include "os/signal.h"

struct guard {
	unsigned signals; /* the groups that end it; the caller sets this */

	volatile unsigned holds; /* while there are any, the time limit waits */
	volatile bool overdue;   /* it has waited */
	unsigned doubts;         /* for os_may_be_unwinding() */
	unsigned first_cleanup;
	struct lease *lease;    /* the stack that it began on */
	const void *base;       /* the frame that it began in */
	const char *stopped_at; /* the stack pointer at the last signal that was not on the alternate stack */
	sigjmp_buf back;
	struct xpfo_fault fault; /* the caller's own may be out of a signal handler's reach */
};

/* Returns whether fn did. If not, guard->fault says why, and the thread's state is as it was before. */
bool guard_run(struct guard *guard, void (*fn)(void *arg), void *arg);

/* Runs the clean-ups of the innermost guard_run() and ends it. Its fault has been filled in. */
_Noreturn void guard_abandon(void);

/* Drops one of the innermost guard's clean-ups, wherever it is in their order. */
void guard_drop_cleanup(void (*fn)(void *arg), void *arg);

/* The innermost guard. Async-signal-safe. */
struct guard *guard_current(void);
