/* SPDX-License-Identifier: MIT */
/*
 * Ticks of the calling thread's CPU time. Setting a timer costs as much as a switch, so none is set for a call's limit.
 * The thread gets SIGXCPU at the kernel's next tick, and the handler asks for another for as long as it wants them.
 */
#pragma once

#include <signal.h>

#include "util/base.h"

/* Makes no system call if a tick is on its way. */
MUST_USE int os_tick_expect(void);

/* Sends one more at once. The thread does not block the signal. */
void os_tick_now(void);

/* In the handler: whether the signal is a tick. */
bool os_tick_arrived(const siginfo_t *info);

/* Never 0. */
uint64_t os_cpu_time(void);

/* The thread is ending. */
void os_timer_free(void);
