/* SPDX-License-Identifier: MIT */
/* A limit on the CPU time of a call, which costs the call no system call. */
#ifndef WATCHDOG_H
#define WATCHDOG_H

#include <signal.h>
#include <stdbool.h>

/* Starts the calling thread's timer, which takes SIGVTALRM, and gets in front of libxpfo's fault handler. Exits on
 * failure. */
void watchdog_start(void);
void watchdog_stop(void);

/* Runs fn(arg). Returns false if it used more than limit_ms and was abandoned on the spot. */
bool watchdog_run(void (*fn)(void *arg), void *arg, unsigned limit_ms);

/* For a caller that has jumped out of watchdog_run(). */
void watchdog_cancel(void);

extern _Thread_local volatile sig_atomic_t watchdog_holds;
extern _Thread_local volatile sig_atomic_t watchdog_overdue;
_Noreturn void watchdog_bite(void);

/*
 * Code that must not be abandoned, because it may take a lock, goes between a hold and a release. They nest. It must
 * not call Lua, where any allocation may collect garbage and any lookup may walk a chain, for as long as the script
 * likes.
 */
static inline void watchdog_hold(void)
{
	watchdog_holds++;
}

static inline void watchdog_release(void)
{
	if (--watchdog_holds == 0 && watchdog_overdue)
		watchdog_bite();
}

#endif
