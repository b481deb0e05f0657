/* SPDX-License-Identifier: MIT */
/* A timer on the calling thread's CPU time. At the kernel's first tick after it is due, it sends the thread SIGXCPU.
 */
#pragma once

#include <signal.h>

#include "util/base.h"

/* Sets it, or with 0 stops it. *left is what remained of the setting before, or 0 if it was stopped. */
MUST_USE int os_timer_set(uint64_t ns, uint64_t *left);

/* In the handler: asks for the signal again at the next tick, unless the timer has been stopped. */
void os_timer_repeat(void);

/* Whether this timer sent the signal. */
bool os_timer_sent(const siginfo_t *info);

/* The thread is ending. */
void os_timer_free(void);
