/* SPDX-License-Identifier: MIT */
/* Sleeping and yielding. */
#include "adapters/blocking/wait.h"

struct sleeping {
	clockid_t clock;
	int flags, err;
	struct timespec time, left;
};

static void sleep_copy(void *arg)
{
	struct sleeping *job = arg;

	job->err = LIBC(clock_nanosleep)(job->clock, job->flags, &job->time, &job->left);
}

static bool has_come(clockid_t clock, const struct timespec *time)
{
	struct deadline deadline = deadline_at(clock, time);
	int saved = errno;
	bool passed = deadline_has_passed(&deadline);

	errno = saved;
	return passed;
}

WRAPPER int clock_nanosleep(clockid_t clock, int flags, const struct timespec *time, struct timespec *left)
{
	if (!in_tenant() || !is_positive(time) || (flags & TIMER_ABSTIME && has_come(clock, time)))
		return LIBC(clock_nanosleep)(clock, flags, time, left);

	struct sleeping job = {.clock = clock, .flags = flags, .time = *time};

	run_wait(may_step_out(FOR_EVENT), sleep_copy, &job, sizeof(job));
	if (job.err == EINTR && left && !(flags & TIMER_ABSTIME))
		*left = job.left;
	return job.err;
}

WRAPPER int nanosleep(const struct timespec *time, struct timespec *left)
{
	if (!in_tenant())
		return LIBC(nanosleep)(time, left);

	int saved = errno;

	return (int)to_libc(-clock_nanosleep(CLOCK_REALTIME, 0, time, left), saved);
}

WRAPPER int usleep(useconds_t us)
{
	if (!in_tenant())
		return LIBC(usleep)(us);
	return nanosleep(&(struct timespec){us / 1000000, us % 1000000 * (long)NS_PER_US}, NULL);
}

WRAPPER unsigned sleep(unsigned seconds)
{
	if (!in_tenant())
		return LIBC(sleep)(seconds);

	struct timespec time = {seconds, 0};

	return nanosleep(&time, &time) ? (unsigned)time.tv_sec : 0;
}

WRAPPER int pause(void)
{
	if (!in_tenant())
		return LIBC(pause)();
	return (int)to_libc(await_events(may_step_out(FOR_EVENT), -1, 0, &NEVER, NULL), 0);
}

static void yield(void *unused)
{
	(void)unused;
	LIBC(sched_yield)();
}

/* A loop that yields is waiting for another thread, which may be in line for another tenant. */
WRAPPER int sched_yield(void)
{
	if (!in_tenant() || !xpfo_contended())
		return LIBC(sched_yield)();
	run_wait(may_step_out(FOR_LOCK), yield, NULL, 0);
	return 0;
}
