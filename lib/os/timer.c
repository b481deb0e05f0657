/* SPDX-License-Identifier: MIT */
/* Ticks of the calling thread's CPU time. */
#include "os/timer.h"

#include <time.h>

#include "os/child.h"
#include "os/thread.h"
#include "util/error.h"

/* Shorter than any tick of the kernel's. */
#define AGAIN_NS (500 * NS_PER_US)

static THREAD_LOCAL timer_t timer;
static THREAD_LOCAL unsigned made_in; /* the generation, as a child inherits no timer */

static THREAD_LOCAL volatile bool expected, raised;

static bool exists(void)
{
	return made_in && made_in == os_generation();
}

static int create(void)
{
	struct sigevent event = {
		.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGXCPU, .sigev_value.sival_ptr = &timer};

	event._sigev_un._tid = os_thread_id();
	if (timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer))
		return fail(EAGAIN, "cpu_ns needs a timer, and timer_create failed: see RLIMIT_SIGPENDING and seccomp");
	made_in = os_generation();
	return 0;
}

int os_tick_expect(void)
{
	if (likely(expected && exists()))
		return 0;

	int err = exists() ? 0 : create();

	expected = !err;
	for (unsigned tries = 1;
	     !err && timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = AGAIN_NS}, NULL); tries++) {
		if (tries == OS_TRIES) {
			expected = false;
			err = fail(EAGAIN, "cpu_ns needs a timer, and timer_settime failed");
		}
	}
	return err;
}

void os_tick_now(void)
{
	/* If it fails, the timer's next tick still comes. */
	raised = true;
	raise(SIGXCPU);
	raised = false;
}

bool os_tick_arrived(const siginfo_t *info)
{
	if (raised && info->si_code == SI_TKILL) {
		raised = false;
		return true;
	}
	if (info->si_code != SI_TIMER || info->si_value.sival_ptr != &timer)
		return false;
	expected = false;
	return true;
}

uint64_t os_cpu_time(void)
{
	struct timespec now = {0};

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * NS_PER_SEC + now.tv_nsec + 1;
}

void os_timer_free(void)
{
	/* One that stays behind never fires, as its thread is gone. */
	if (exists())
		timer_delete(timer);
	made_in = 0;
}
