/* SPDX-License-Identifier: MIT */
/*
 * Grace periods, for tables that are read with no lock. A reader counts itself in one of two phases, and a writer
 * waits for each phase to empty.
 *
 * liburcu does not fit. Its flavours need every thread registered, which a signal handler in an unknown thread cannot
 * arrange, except for urcu-bp; that one registers at the first read, with a mutex and an mmap that aborts if it
 * fails, and it needs the program to call it around fork.
 */
#pragma once

#include "util/base.h"

/* Lock-free and async-signal-safe; sections nest. Pass the result to grace_exit(). */
atomic_size_t *grace_enter(void);
void grace_exit(atomic_size_t *section);

/* Returns once no reader can still see what was unpublished before the call. */
void grace_wait(void);

/* In a child. */
void grace_forget(void);
