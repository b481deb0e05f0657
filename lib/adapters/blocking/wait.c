/* SPDX-License-Identifier: MIT */
/* Where and for how long to wait. */
#include "adapters/blocking/wait.h"

#include <limits.h>
#include <sys/syscall.h>

/* Others wait for a stream's lock within libc, unseen, so its holder stays inside as a callback of libc's does. */
static THREAD_LOCAL unsigned streams_locked;

WRAPPER void flockfile(FILE *stream)
{
	LIBC(flockfile)(stream);
	streams_locked++;
}

WRAPPER int ftrylockfile(FILE *stream)
{
	int busy = LIBC(ftrylockfile)(stream);

	streams_locked += !busy;
	return busy;
}

WRAPPER void funlockfile(FILE *stream)
{
	streams_locked -= streams_locked > 0;
	LIBC(funlockfile)(stream);
}

bool may_step_out(enum wait_for what)
{
	int saved = errno, err = xpfo_outside_check(is_wrapper);

	errno = saved;
	if (what == FOR_EVENT)
		return !err && !streams_locked;
	return !err || err == -EBUSY || (err == -EPERM && what == FOR_CONDITION);
}

void run_wait(bool out, void (*fn)(void *arg), void *arg, size_t len)
{
	int err = out ? xpfo_outside(fn, arg, len) : 0;

	/* After any other error fn has run: a signal handler forked in it, and this is the child. */
	if (!out || err == -ENOMEM || err == -EDEADLK)
		fn(arg);
}

NOINLINE void run_cancellable(void (*fn)(void *arg), void (*undo)(void *arg), void *arg)
{
	pthread_cleanup_push(undo, arg);
	fn(arg);
	pthread_cleanup_pop(0);
}

static struct timespec now_on(clockid_t clock)
{
	struct timespec now = {0};

	/* Fails only for a bad clock or pointer. */
	clock_gettime(clock, &now);
	return now;
}

static struct deadline later_on(clockid_t clock, struct timespec length)
{
	struct timespec at = now_on(clock);
	long ns = at.tv_nsec + length.tv_nsec;

	at.tv_sec += (time_t)min(length.tv_sec, LONG_MAX / 2) + ns / (long)NS_PER_SEC;
	at.tv_nsec = ns % (long)NS_PER_SEC;
	return deadline_at(clock, &at);
}

static bool is_before(struct timespec a, struct timespec b)
{
	return a.tv_sec != b.tv_sec ? a.tv_sec < b.tv_sec : a.tv_nsec < b.tv_nsec;
}

struct deadline deadline_after(const struct timespec *timeout)
{
	return timeout ? later_on(CLOCK_MONOTONIC, *timeout) : NEVER;
}

struct deadline deadline_within(const struct deadline *deadline, long ns)
{
	struct deadline soon = later_on(deadline->is_set ? deadline->clock : CLOCK_MONOTONIC, (struct timespec){0, ns});

	return deadline->is_set && is_before(deadline->at, soon.at) ? *deadline : soon;
}

struct timespec deadline_left(const struct deadline *deadline)
{
	struct timespec now = now_on(deadline->clock), at = deadline->at;
	bool borrow = at.tv_nsec < now.tv_nsec;

	if (is_before(at, now))
		return (struct timespec){0};
	return (struct timespec){at.tv_sec - now.tv_sec - borrow, at.tv_nsec - now.tv_nsec + borrow * (long)NS_PER_SEC};
}

bool deadline_has_passed(const struct deadline *deadline)
{
	return deadline->is_set && !is_before(now_on(deadline->clock), deadline->at);
}

struct awaiting {
	struct pollfd fd;
	struct deadline deadline;
	bool has_mask;
	sigset_t mask;
	int result;
};

static void poll_one(void *arg)
{
	struct awaiting *job = arg;
	struct timespec left = job->deadline.is_set ? deadline_left(&job->deadline) : (struct timespec){0};

	job->result = (int)from_libc(
		LIBC(ppoll)(&job->fd, 1, job->deadline.is_set ? &left : NULL, job->has_mask ? &job->mask : NULL));
}

int await_events(bool out, int fd, short events, const struct deadline *deadline, const sigset_t *mask)
{
	struct awaiting job = {.fd = {.fd = fd, .events = events}, .deadline = *deadline, .has_mask = mask};

	if (mask)
		job.mask = *mask;
	run_wait(out, poll_one, &job, sizeof(job));
	return job.result;
}

short events_now(int fd, short events)
{
	struct pollfd one = {.fd = fd, .events = events};

	/* It is no cancellation point this way, and after a failure the caller finds out by waiting. */
	if (LIBC(syscall)(SYS_ppoll, &one, 1L, &(struct timespec){0}, NULL, 0L) < 0)
		return 0;
	return one.revents;
}
