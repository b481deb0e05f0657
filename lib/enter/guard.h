/* SPDX-License-Identifier: MIT */
/* Running code that a fault may cut short. */
#pragma once

#include <setjmp.h>
#include <xpfo/fault.h>

#include "util/base.h"

struct guard {
	sigjmp_buf back;
	struct xpfo_fault fault; /* the caller's own may be out of a signal handler's reach */
};

/* Returns whether fn did. If not, guard->fault says why, and the thread's state is as it was before. */
bool guard_run(struct guard *guard, void (*fn)(void *arg), void *arg);

/* Ends the innermost guard_run(), whose fault has been filled in. */
_Noreturn void guard_abandon(void);
