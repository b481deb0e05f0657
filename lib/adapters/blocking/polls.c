/* SPDX-License-Identifier: MIT */
/* poll(), select() and epoll_wait(). Each is tried inside with a timeout of zero, which also checks its arguments. */
#include <stdlib.h>
#include <string.h>
#include <xpfo/hooks.h>

#include "adapters/blocking/wait.h"

/* libc declares these only under _FORTIFY_SOURCE. */
WRAPPER int __poll_chk(struct pollfd *fds, nfds_t count, int ms, size_t room);
WRAPPER int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask,
                        size_t room);

static const struct timespec no_time;

/* The arguments that ppoll() and pselect() share, by value. */
struct limits {
	bool has_timeout, has_mask;
	struct timespec timeout;
	sigset_t mask;
};

static struct limits limits_of(const struct timespec *timeout, const sigset_t *mask)
{
	struct limits limits = {.has_timeout = timeout, .has_mask = mask, .timeout = timeout ? *timeout : no_time};

	if (mask)
		limits.mask = *mask;
	return limits;
}

static const struct timespec *timeout_of(const struct limits *limits)
{
	return limits->has_timeout ? &limits->timeout : NULL;
}

static const sigset_t *mask_of(const struct limits *limits)
{
	return limits->has_mask ? &limits->mask : NULL;
}

static bool may_wait(const struct timespec *timeout)
{
	return in_tenant() && (!timeout || is_positive(timeout));
}

struct polling {
	struct limits limits;
	int result;
	nfds_t count;
	struct pollfd fds[];
};

static void poll_copy(void *arg)
{
	struct polling *job = arg;

	job->result = LIBC(ppoll)(job->fds, job->count, timeout_of(&job->limits), mask_of(&job->limits));
}

static size_t size_for(nfds_t count)
{
	return sizeof(struct polling) + count * sizeof(struct pollfd);
}

/* Under xpfo-malloc, a tenant that is at its cap would otherwise have to wait inside. */
static struct polling *allocate_job(nfds_t count)
{
	xpfo_host_scope_begin();

	struct polling *job = malloc(size_for(count));

	xpfo_host_scope_end();
	return job;
}

static void poll_outside(void *arg)
{
	struct polling *job = arg;

	run_wait(true, poll_copy, job, size_for(job->count));
}

static int poll_inside(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask)
{
	int saved = errno, ready = LIBC(ppoll)(fds, count, &no_time, mask);

	if (ready)
		return ready;

	struct polling *job = may_step_out(FOR_EVENT) ? allocate_job(count) : NULL;

	errno = saved;
	if (!job)
		return LIBC(ppoll)(fds, count, timeout, mask);
	*job = (struct polling){.limits = limits_of(timeout, mask), .count = count};
	for (nfds_t i = 0; i < count; i++)
		job->fds[i] = fds[i];
	run_cancellable(poll_outside, free, job);
	for (nfds_t i = 0; i < count; i++)
		fds[i].revents = job->fds[i].revents;
	ready = job->result;
	free(job);
	return ready;
}

WRAPPER int poll(struct pollfd *fds, nfds_t count, int ms)
{
	if (!in_tenant() || !ms)
		return LIBC(poll)(fds, count, ms);

	struct timespec timeout = from_ms(ms);

	return poll_inside(fds, count, ms < 0 ? NULL : &timeout, NULL);
}

WRAPPER int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask)
{
	return may_wait(timeout) ? poll_inside(fds, count, timeout, mask) : LIBC(ppoll)(fds, count, timeout, mask);
}

int __poll_chk(struct pollfd *fds, nfds_t count, int ms, size_t room)
{
	check_room(count, room / sizeof(*fds));
	return poll(fds, count, ms);
}

int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask, size_t room)
{
	check_room(count, room / sizeof(*fds));
	return ppoll(fds, count, timeout, mask);
}

#define SETS 3

struct selecting {
	struct limits limits;
	int count, result;
	fd_set sets[SETS];
};

static void select_copy(void *arg)
{
	struct selecting *job = arg;

	job->result = LIBC(pselect)(job->count, &job->sets[0], &job->sets[1], &job->sets[2], timeout_of(&job->limits),
	                            mask_of(&job->limits));
}

/* Past FD_SETSIZE, only the kernel knows how much of the sets it reads. */
static bool fits_in_sets(int count)
{
	return count >= 0 && count <= FD_SETSIZE;
}

static int select_inside(int count, fd_set *const sets[SETS], const struct timespec *timeout, const sigset_t *mask)
{
	size_t size = round_up(count, NFDBITS) / 8;
	struct selecting job = {.limits = limits_of(&no_time, mask), .count = count};

	for (bool waits = false;; waits = true) {
		for (int i = 0; i < SETS; i++)
			if (sets[i])
				memcpy(&job.sets[i], sets[i], size);
		run_wait(waits && may_step_out(FOR_EVENT), select_copy, &job, sizeof(job));
		if (waits || job.result)
			break;
		job.limits = limits_of(timeout, mask);
	}
	for (int i = 0; i < SETS; i++)
		if (sets[i] && job.result >= 0)
			memcpy(sets[i], &job.sets[i], size);
	return job.result;
}

WRAPPER int pselect(int count, fd_set *in, fd_set *out, fd_set *odd, const struct timespec *timeout,
                    const sigset_t *mask)
{
	if (!may_wait(timeout) || !fits_in_sets(count))
		return LIBC(pselect)(count, in, out, odd, timeout, mask);
	return select_inside(count, (fd_set *[]){in, out, odd}, timeout, mask);
}

/* It takes a second or more as microseconds, and says how much time was left. */
WRAPPER int select(int count, fd_set *in, fd_set *out, fd_set *odd, struct timeval *timeout)
{
	if (!in_tenant() || !fits_in_sets(count) ||
	    (timeout && (timeout->tv_sec < 0 || timeout->tv_usec < 0 || !(timeout->tv_sec | timeout->tv_usec))))
		return LIBC(select)(count, in, out, odd, timeout);
	if (!timeout)
		return select_inside(count, (fd_set *[]){in, out, odd}, NULL, NULL);

	struct timespec time = {(time_t)min(timeout->tv_sec, INT64_MAX / 2) + timeout->tv_usec / 1000000,
	                        timeout->tv_usec % 1000000 * (long)NS_PER_US};
	struct deadline deadline = deadline_after(&time);
	int ready = select_inside(count, (fd_set *[]){in, out, odd}, &time, NULL);

	time = deadline_left(&deadline);
	TIMESPEC_TO_TIMEVAL(timeout, &time);
	return ready;
}

/* The events may hold the tenant's pointers, so they are fetched inside. */
static int epoll_inside(int fd, struct epoll_event *events, int room, const struct timespec *timeout,
                        const sigset_t *mask)
{
	int saved = errno, ready = LIBC(epoll_pwait)(fd, events, room, 0, mask);

	if (ready)
		return ready;

	struct deadline deadline = deadline_after(timeout);
	bool out = may_step_out(FOR_EVENT);

	do {
		if ((ready = await_events(out, fd, POLLIN, &deadline, mask)) <= 0)
			return (int)to_libc(ready, saved);
	} while (!(ready = LIBC(epoll_pwait)(fd, events, room, 0, mask)));
	return ready;
}

WRAPPER int epoll_pwait(int fd, struct epoll_event *events, int room, int ms, const sigset_t *mask)
{
	if (!in_tenant() || !ms)
		return LIBC(epoll_pwait)(fd, events, room, ms, mask);

	struct timespec timeout = from_ms(ms);

	return epoll_inside(fd, events, room, ms < 0 ? NULL : &timeout, mask);
}

WRAPPER int epoll_wait(int fd, struct epoll_event *events, int room, int ms)
{
	return in_tenant() ? epoll_pwait(fd, events, room, ms, NULL) : LIBC(epoll_wait)(fd, events, room, ms);
}
