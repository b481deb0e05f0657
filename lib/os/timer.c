/* SPDX-License-Identifier: MIT */
/* A timer on the calling thread's CPU time. */
#include "os/timer.h"

#include <time.h>

#include "os/child.h"
#include "os/thread.h"
#include "util/error.h"

/* Shorter than any tick. */
#define AGAIN_NS (500 * NS_PER_US)

static THREAD_LOCAL timer_t timer;
static THREAD_LOCAL unsigned made_in; /* the generation, as a child inherits no timer */

static THREAD_LOCAL volatile bool running;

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

int os_timer_set(uint64_t ns, uint64_t *left)
{
	struct itimerspec old, new = {.it_value = os_timespec(min(ns, OS_NEVER / 4))};
	int err = likely(exists()) ? 0 : create();

	if (err)
		return err;
	running = ns;
	if (timer_settime(timer, 0, &new, &old))
		return fail(EAGAIN, "cpu_ns needs a timer, and timer_settime failed");
	*left = old.it_value.tv_sec * NS_PER_SEC + old.it_value.tv_nsec;
	return 0;
}

/* An interval would do this too, but then a timer that is due could not be told from one that is not. */
void os_timer_repeat(void)
{
	uint64_t left;

	for (unsigned tries = 0; running && tries < OS_TRIES && os_timer_set(AGAIN_NS, &left);)
		tries++;
}

bool os_timer_sent(const siginfo_t *info)
{
	return info->si_code == SI_TIMER && info->si_value.sival_ptr == &timer;
}

void os_timer_free(void)
{
	/* One that stays behind never fires, as its thread is gone. */
	if (exists())
		timer_delete(timer);
	made_in = 0;
}
