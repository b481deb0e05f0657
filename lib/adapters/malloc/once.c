/* SPDX-License-Identifier: MIT */
/*
 * Function-local statics, pthread_once() and call_once(). What they make is for the whole process, so inside a tenant
 * it is made in a host scope. That takes a static flag. Any other may guard one tenant's work, as a
 * std::packaged_task's does.
 *
 * They are implemented here and not passed on, for two reasons. An abandoned call must let the next caller try again.
 * And a thread must wait in a way that xpfo-blocking can see, or it would keep out the thread that it is waiting for.
 */
#include "adapters/malloc/once.h"

#include <pthread.h>
#include <sched.h>
#include <threads.h>
#include <xpfo/fault.h>

#include "adapters/malloc/callers.h"
#include "adapters/malloc/next.h"
#include "enter/guard.h"

/* The bits of a flag. The first two are what compiled code and glibc take for done. */
enum {
	STATIC_DONE = 1,
	ONCE_DONE = 2,
	BUSY = 1 << 8,
	AWAITED = 1 << 9,
	IN_SCOPE = 1 << 10,
	HAS_CLEANUP = 1 << 11,
	ONE_FORK = 1 << 12, /* the rest says in which process it became busy */
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "compiled code tests the first byte of a static's guard");

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static unsigned forks;

void once_forget(void)
{
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	forks += ONE_FORK;
}

/* A thread that was busy in the parent will never finish in the child. */
static bool is_busy(unsigned state)
{
	return state & BUSY && (state ^ forks) < ONE_FORK;
}

static void await_change(atomic_uint *flag, unsigned state)
{
	int cancel;

	/* libxpfo's heap has a flag too, and a thread cannot step outside in the middle of a call of it. */
	if (load_relaxed(&xpfo_private_self.in_heap)) {
		sched_yield();
		return;
	}
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	pthread_mutex_lock(&lock);
	if (atomic_compare_exchange_strong(flag, &state, state | AWAITED))
		pthread_cond_wait(&changed, &lock);
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancel, NULL);
}

static unsigned settle(atomic_uint *flag, unsigned state)
{
	unsigned was = atomic_exchange(flag, state);

	if (was & AWAITED) {
		/* Once the lock has been free, whoever set the bit is waiting. */
		pthread_mutex_lock(&lock);
		pthread_mutex_unlock(&lock);
		pthread_cond_broadcast(&changed);
	}
	return was;
}

/* An abandoned call ends the scope itself. */
static void on_abandon(void *flag)
{
	settle(flag, 0);
}

/* Returns whether the caller is to do the work, and then call end(). */
static bool begin(atomic_uint *flag, unsigned done)
{
	for (unsigned state; !((state = load_acquire(flag)) & done);) {
		if (is_busy(state)) {
			await_change(flag, state);
		} else if (atomic_compare_exchange_strong(flag, &state, BUSY | forks)) {
			/* The push fails only for want of memory, and then an abandoned call leaves the flag busy. */
			bool pushed = xpfo_private_self.guard && !xpfo_cleanup_push(on_abandon, flag);

			atomic_fetch_or(flag, (pushed ? HAS_CLEANUP : 0) |
			                              (scope_begin_if(is_inside() && is_static(flag)) ? IN_SCOPE : 0));
			return true;
		}
	}
	return false;
}

static void end(atomic_uint *flag, unsigned state)
{
	unsigned was = settle(flag, state);

	scope_end_if(&(bool){was & IN_SCOPE});
	/* The initialiser may have left clean-ups of its own on top. */
	if (was & HAS_CLEANUP)
		xpfo_private_drop_cleanup(on_abandon, flag);
}

REPLACES int __cxa_guard_acquire(atomic_uint *guard);
REPLACES void __cxa_guard_release(atomic_uint *guard), __cxa_guard_abort(atomic_uint *guard);

int __cxa_guard_acquire(atomic_uint *guard)
{
	return begin(guard, STATIC_DONE);
}

void __cxa_guard_release(atomic_uint *guard)
{
	end(guard, STATIC_DONE);
}

void __cxa_guard_abort(atomic_uint *guard)
{
	end(guard, 0);
}

struct attempt {
	atomic_uint *flag;
	unsigned outcome;
	struct guard *held;
};

static void end_attempt(const struct attempt *attempt)
{
	end(attempt->flag, attempt->outcome);
	if (attempt->held)
		attempt->held->holds--;
}

static NOINLINE void run_once(atomic_uint *flag, void (*fn)(void))
{
	if (!begin(flag, ONCE_DONE))
		return;

	/* fn may throw, or the thread be cancelled in it. */
	__attribute__((cleanup(end_attempt))) struct attempt attempt = {flag, 0, NULL};

	/* A time limit must not leave what the whole process shares half made. */
	if (*flag & IN_SCOPE && (attempt.held = xpfo_private_self.guard))
		attempt.held->holds++;
	fn();
	attempt.outcome = ONCE_DONE;
}

REPLACES int pthread_once(pthread_once_t *flag, void (*fn)(void))
{
	if (unlikely(load_acquire((atomic_uint *)flag) != ONCE_DONE))
		run_once((atomic_uint *)flag, fn);
	return 0;
}

int own_pthread_once(pthread_once_t *flag, void (*fn)(void)) __attribute__((alias("pthread_once"), nonnull));

REPLACES void call_once(once_flag *flag, void (*fn)(void))
{
	run_once((atomic_uint *)flag, fn);
}
