/* SPDX-License-Identifier: MIT */
/*
 * Abandons a call that runs too long, by jumping out of a timer's signal.
 *
 * Lua's count hook would be gentler, but it slows every instruction and never fires in a finalizer or a pattern match.
 * The jump leaves an interpreter in no state to be closed, which a tenant makes harmless: its heap goes as a whole.
 */
#include "watchdog.h"

#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <time.h>
#include <unistd.h>
#include <xpfo/fault.h>

#ifndef sigev_notify_thread_id
#define sigev_notify_thread_id _sigev_un._tid
#endif

enum {
	TICK_MS = 10
};

_Thread_local volatile sig_atomic_t watchdog_holds;
_Thread_local volatile sig_atomic_t watchdog_overdue;

static _Thread_local volatile sig_atomic_t ticks_left; /* 0 outside a call */
static _Thread_local sigjmp_buf way_out;
static _Thread_local timer_t timer;
static struct sigaction xpfo_segv, xpfo_bus;

void watchdog_bite(void)
{
	siglongjmp(way_out, 1);
}

/* The ticks that pass during one long system call arrive as one signal. */
static void on_tick(int signo, siginfo_t *info, void *context)
{
	int missed = info->si_code == SI_TIMER ? info->si_overrun : 0;

	(void)signo;
	(void)context;
	if (ticks_left - 1 > missed) {
		ticks_left -= missed + 1;
	} else if (ticks_left > 0) {
		watchdog_overdue = true;
		if (watchdog_holds == 0)
			watchdog_bite();
	}
}

/*
 * After a violation libxpfo jumps out of watchdog_run(), and a tick must not jump back into that dead frame. So the
 * hold that is taken here lasts until watchdog_cancel().
 */
static void on_fault(int signo, siginfo_t *info, void *context)
{
	watchdog_holds++;
	(signo == SIGSEGV ? xpfo_segv : xpfo_bus).sa_sigaction(signo, info, context);
	watchdog_holds--;
}

static void watch_faults(void)
{
	struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};

	if (xpfo_fault_handler_install() || sigaction(SIGSEGV, &action, &xpfo_segv) ||
	    sigaction(SIGBUS, &action, &xpfo_bus))
		err(1, "cannot install the watchdog's fault handler");
}

void watchdog_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	/* With SA_NODEFER the jump has no signal mask to restore, so a call need not save one. */
	struct sigaction action = {.sa_sigaction = on_tick, .sa_flags = SA_SIGINFO | SA_RESTART | SA_NODEFER};
	struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGVTALRM};
	struct timespec tick = {.tv_nsec = TICK_MS * 1000000L};
	sigset_t ticks; /* whoever started the program may have left the signal blocked */

	pthread_once(&once, watch_faults);
	event.sigev_notify_thread_id = gettid();
	sigemptyset(&ticks);
	sigaddset(&ticks, SIGVTALRM);
	if (sigaction(SIGVTALRM, &action, NULL) || (errno = pthread_sigmask(SIG_UNBLOCK, &ticks, NULL)) ||
	    timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer) ||
	    timer_settime(timer, 0, &(struct itimerspec){tick, tick}, NULL))
		err(1, "cannot start the watchdog's timer");
}

void watchdog_stop(void)
{
	if (timer_delete(timer))
		err(1, "cannot stop the watchdog's timer");
}

void watchdog_cancel(void)
{
	ticks_left = 0;
	watchdog_overdue = false;
	watchdog_holds = 0;
}

bool watchdog_run(void (*fn)(void *arg), void *arg, unsigned limit_ms)
{
	if (sigsetjmp(way_out, 0)) {
		watchdog_cancel();
		return false;
	}
	ticks_left = (int)((limit_ms + TICK_MS - 1) / TICK_MS + 1); /* the first tick may come at once */
	fn(arg);
	watchdog_cancel();
	return true;
}
