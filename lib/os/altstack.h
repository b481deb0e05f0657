/* SPDX-License-Identifier: MIT */
/*
 * Each thread's stack for signal handlers during a call. It lets a handler run after an overflow, and it is wiped
 * after use, as the kernel saves the tenant's registers there.
 */
#pragma once

#include <signal.h>

#include "util/base.h"

/*
 * Puts it in place, or does without if that is denied and not essential. If the program had one of its own, *theirs is
 * that; else its ss_sp is NULL.
 */
MUST_USE int os_altstack_arm(stack_t *theirs, bool essential);

/* Wipes it, and gives the program its own back. If there was none this one stays, which spares a system call. */
void os_altstack_disarm(const stack_t *theirs);

/* Does nothing while the thread is running on it. */
void os_altstack_wipe(void);

bool os_altstack_holds(const void *addr);

static inline bool os_altstack_is_current(void)
{
	return os_altstack_holds(__builtin_frame_address(0));
}

/* The thread is ending. */
void os_altstack_free(void);
