/* SPDX-License-Identifier: MIT */
/*
 * Where and for how long to wait.
 *
 * Each wrapper first tries its call in a way that cannot wait. Only if that fails does it ask where it may wait, which
 * is slow, and then runs a function there that needs nothing of the tenant's.
 */
#pragma once

#include <xpfo/fault.h>

#include "adapters/blocking/libc.h"

/* Says which branch to lay out first: a program that is in no tenant should hardly notice the wrappers. */
static inline bool in_tenant(void)
{
	return unlikely(xpfo_current());
}

/* Whether addr may close as the thread steps out. */
static inline bool is_private(const volatile void *addr)
{
	return xpfo_owner((const void *)addr);
}

/*
 * Comes before a wait for the object or a wake of it. If it is the tenant's, the thread works with another of the
 * tenant and may have given it a local to fill. Other waiters keep their stacks closed, as each would slow every
 * switch.
 */
static inline void offer_locals_for(const volatile void *object)
{
	if (in_tenant() && is_private(object))
		xpfo_locals_offer();
}

/* Each steps out from more places than the last. */
enum wait_for {
	FOR_EVENT,
	FOR_LOCK,      /* its holder may be outside, and could not come back while a waiter stayed inside */
	FOR_CONDITION, /* no allocator waits for one, but xpfo-malloc does, for another thread's initialiser */
};

/* Whether the wrapper that is running may wait outside. It leaves errno alone. */
bool may_step_out(enum wait_for what);

/* Runs fn outside, on a copy of the len bytes at arg; or inside, on arg itself, if out is false or memory is short. */
void run_wait(bool out, void (*fn)(void *arg), void *arg, size_t len);

/*
 * Runs fn(arg), and undo(arg) if the thread is cancelled in it. A cleanup attribute would not do: glibc orders handlers
 * by their addresses, and may jump over it on the way from one stack to another.
 */
void run_cancellable(void (*fn)(void *arg), void (*undo)(void *arg), void *arg);

/* The end of a wait. */
struct deadline {
	bool is_set;
	clockid_t clock;
	struct timespec at;
};

#define NEVER ((struct deadline){0})

/* timeout is valid, or NULL for none. */
struct deadline deadline_after(const struct timespec *timeout);

static inline struct deadline deadline_at(clockid_t clock, const struct timespec *at)
{
	return (struct deadline){true, clock, *at};
}

/* The same deadline, or one that is ns away if that is sooner. */
struct deadline deadline_within(const struct deadline *deadline, long ns);

/* The time until a deadline that is set, or zero. */
struct timespec deadline_left(const struct deadline *deadline);

bool deadline_has_passed(const struct deadline *deadline);

/* Whether a call that takes this length of time may have to wait. If not, libc returns or refuses at once. */
static inline bool is_positive(const struct timespec *time)
{
	return time && time->tv_sec >= 0 && (unsigned long)time->tv_nsec < NS_PER_SEC &&
	       (time->tv_sec || time->tv_nsec);
}

/* The same, for a call that takes a clock and a point in time. */
static inline bool is_deadline(clockid_t clock, const struct timespec *at)
{
	return (clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC) && is_positive(at);
}

static inline struct timespec from_ms(int ms)
{
	return (struct timespec){ms / 1000, ms % 1000 * (long)NS_PER_MS};
}

/*
 * Waits until fd has one of the events, with the signal mask if there is one. A negative fd never has any.
 * Returns 1, 0 at the deadline, or -errno.
 */
int await_events(bool out, int fd, short events, const struct deadline *deadline, const sigset_t *mask);

/* The events that fd has now, of those asked for and those that poll() always reports. */
short events_now(int fd, short events);
