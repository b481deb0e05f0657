/* SPDX-License-Identifier: MIT */
/* Running on one of the current tenant's stacks. */
#include "enter/private.h"

#include "os/process.h"
#include "os/signal.h"
#include "pages/stack.h"

/* The most that the heap's slow paths need, with libc's malloc and pthread_create under them. */
#define HEAP_ROOM (12 * KIB)

/* A fork that lends out a stack has this to itself, so that no other thread's child inherits the copy. */
static pthread_rwlock_t forks = PTHREAD_RWLOCK_INITIALIZER;
static THREAD_LOCAL unsigned handlers_begun;
static THREAD_LOCAL struct lease *lending;
static THREAD_LOCAL struct range lent; /* a child keeps this */

/* Odd while a stack is being copied for a fork, or back. */
static atomic_uint copying;

#define COPY_POLL_NS (50 * NS_PER_US)

static void copy_stack(void (*copy)(struct xpfo_tenant *tenant, struct stack *stack, const char *sp))
{
	sigset_t mask;

	/* A handler of this thread's could not wait for the copy. */
	os_block_signals(&mask);
	/* The lock keeps xpfo_locals_reach() from making the stack writable meanwhile. */
	tenant_relock(lending->tenant);
	copying++;
	copy(lending->tenant, lending->stack, lending->stay.away_sp);
	copying++;
	tenant_unlock(lending->tenant);
	os_restore_signals(&mask);
}

static void lend(void *unused)
{
	(void)unused;
	copy_stack(stack_lend_copy);
}

static void take_back(void *unused)
{
	(void)unused;
	copy_stack(stack_take_copy_back);
}

bool private_await_copy(void)
{
	static THREAD_LOCAL unsigned seen;
	unsigned before = seen;

	/* The thread that forks cannot wait for itself. */
	if (handlers_begun)
		return false;
	while ((seen = copying) % 2)
		os_sleep(COPY_POLL_NS);
	return seen != before;
}

static void before_fork(void)
{
	if (handlers_begun++)
		return;
	lending = thread_is_fresh() ? self.lease : NULL;
	if (!lending) {
		pthread_rwlock_rdlock(&forks);
		return;
	}
	pthread_rwlock_wrlock(&forks);

	size_t len = stack_open_bytes(lending->tenant, lending->stack);

	lent = (struct range){lending->stay.top - len, len};
	private_visit_home(lend, NULL);
}

static void after_fork(void)
{
	int saved = errno;

	/* A fork that was under way when the handlers were registered may run only this one. */
	if (!handlers_begun)
		return;
	if (--handlers_begun)
		return;
	if (lending) {
		private_visit_home(take_back, NULL);
		lent = (struct range){0};
	}
	pthread_rwlock_unlock(&forks);
	errno = saved;
}

static void in_child(void)
{
	handlers_begun = 0;
	forks = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
}

struct range private_inherited(void)
{
	return lent;
}

void private_forget(void)
{
	copying = 0;
	if (lent.len && os_keys_held() && os_protect(lent.start, lent.len, OS_OPEN, 0))
		die("a child of fork cannot use the stack that it is on: pkey_mprotect failed");
}

int private_watch_forks(void)
{
	static atomic_bool watching;

	/* Threads that race here register twice, which the handlers allow for. A lock could deadlock with a fork. */
	if (!watching && pthread_atfork(before_fork, after_fork, in_child))
		return fail_no_memory();
	watching = true;
	return 0;
}

int private_begin(struct lease *lease)
{
	struct xpfo_tenant *tenant = lease->tenant = self.tenant;
	/* Our own handler would start without the key, and could not run on the tenant's stack. */
	int err = os_altstack_arm(&lease->their_altstack, tenant->entry.key != OS_NO_KEY);

	if (err)
		return err;
	if (unlikely(!self.knows_stacks) && tenant->entry.key != OS_NO_KEY) {
		os_move_blocking_handlers();
		self.knows_stacks = true;
	}
	if ((err = stack_acquire(tenant, &lease->stack))) {
		os_altstack_disarm(&lease->their_altstack);
		return err;
	}
	lease->stay.top = stack_top(lease->stack);
	lease->stay.floor = lease->stay.top - tenant->stack_bytes;
	os_stay_begin(&lease->stay);
	return 0;
}

void private_end(struct lease *lease)
{
	self.lease = NULL;
	os_stay_end(&lease->stay);
	/* This may be a child, in which the tenant is stale. */
	if (likely(lease->tenant->generation == os_generation()))
		stack_release(lease->tenant, lease->stack);
	os_altstack_disarm(&lease->their_altstack);
}

void private_run(struct lease *lease, void (*fn)(void *arg), void *arg)
{
	self.lease = lease;
	os_stay_run(&lease->stay, fn, arg);
	self.lease = NULL;
}

/* Makes an overflow happen while there is still a guard to end. */
static NOINLINE __attribute__((no_sanitize("address"))) void probe_for_the_way(void)
{
	volatile char room[KIB];

	room[0] = 0;
	(void)room[0];
}

void private_visit_home(void (*fn)(void *arg), void *arg)
{
	struct lease *lease = self.lease;
	struct guard *guard = self.guard;
	unsigned generation = self.generation;
	bool in_handler = os_altstack_is_current();
	sigset_t mask;

	probe_for_the_way();
	/* From another stack the kernel would think the alternate one free, and write the next frame over ours. */
	if (unlikely(in_handler))
		os_block_signals(&mask);
	/* No fault or time limit may jump from there straight back to the guard. */
	self.guard = NULL;
	self.lease = NULL;
	if (lease)
		os_stay_visit_home(&lease->stay, fn, arg);
	else
		fn(arg);
	if (self.generation == generation) {
		self.lease = lease;
		self.guard = guard;
	}
	if (unlikely(in_handler))
		os_restore_signals(&mask);
}

__attribute__((no_sanitize("address", "thread"))) void private_probe_foreign(void)
{
	volatile atomic_char *here = __builtin_frame_address(0);

	/* It changes nothing, as a small stack with no guard page may have other data below it. Valgrind would object.
	 */
	for (size_t depth = 4 * KIB; depth <= HEAP_ROOM && !tools.valgrind; depth += 4 * KIB)
		atomic_fetch_or_explicit(here - depth, 0, memory_order_relaxed);
}
