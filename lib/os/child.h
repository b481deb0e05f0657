/* SPDX-License-Identifier: MIT */
/*
 * Telling a child process from its parent, however it was made.
 *
 * Fork handlers cannot do that: _Fork() and a raw clone skip them, and the program's own may run first. So the process
 * keeps a number, its generation, in a page that the kernel zeroes in every child. Handles and threads remember the
 * generation that they belong to.
 */
#pragma once

#include <pthread.h>

#include "util/base.h"

struct os_mark {
	atomic_uint generation;
	pthread_mutex_t lock; /* all zeros is unlocked, so no child inherits it held */
};

extern HIDDEN _Atomic(struct os_mark *) os_mark;

/* It is 0 until the process has claimed the library, and differs from that of every ancestor. Async-signal-safe. */
static inline unsigned os_generation(void)
{
	return load_acquire(&load_acquire(&os_mark)->generation);
}

/* Gives the process its generation. In each child, forget drops the parent's state before anything else is done. */
MUST_USE int os_claim_process(void (*forget)(void));

/* In a child that has not yet done so, drops what the parent left. Elsewhere it does nothing. */
void os_notice_child(void);

/* For setting up what the whole process shares, once it has claimed the library. */
void os_setup_lock(void);
void os_setup_unlock(void);
