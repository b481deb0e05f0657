/* SPDX-License-Identifier: MIT */
/* A timer on the calling thread's CPU time. Once it is due, it sends the thread SIGXCPU at every tick of the kernel's.
 */
#pragma once

#include <signal.h>

#include "util/base.h"

/* Sets it, or with 0 stops it. *left is what remained of the setting before, or 0 if it was stopped. */
MUST_USE int os_timer_set(uint64_t ns, uint64_t *left);

/* Whether this timer sent the signal. */
bool os_timer_sent(const siginfo_t *info);

/* The thread is ending. */
void os_timer_free(void);
