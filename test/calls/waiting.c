/* SPDX-License-Identifier: MIT */
/* Stepping outside, the wait to enter, and stalls. */
#include "cases.h"

static atomic_int arrived, released;

struct errand {
	char *block, *frame;
	int number;
};

static void run_errand(void *arg)
{
	struct errand *errand = arg;

	EXPECT(!xpfo_current() && !xpfo_owner(arg) && !xpfo_owner(__builtin_frame_address(0)));
	EXPECT(!can_read(errand->block) && !can_read(errand->frame));
	EXPECT(xpfo_tenant_destroy(alice) == -EBUSY && stats_of(alice).outside == 1);
	EXPECT(!xpfo_call(bob, do_nothing, NULL, NULL) && !xpfo_call(alice, do_nothing, NULL, NULL));
	errand->number++;
	errno = EAGAIN;
}

static void send_errand(void *unused)
{
	struct errand errand = {xpfo_malloc(1), __builtin_frame_address(0), 1};

	(void)unused;
	EXPECT(!xpfo_outside(run_errand, &errand, sizeof(errand)) && errno == EAGAIN);
	EXPECT(errand.number == 2 && xpfo_current() == alice && can_read(errand.block));
}

CASE(outside_closes_the_tenant_and_copies_the_argument, 0)
{
	void *frame = NULL;

	EXPECT(!call(alice, 0, 0, send_errand, NULL) && !stats_of(alice).outside);
	EXPECT(!xpfo_enter(alice) && !xpfo_outside(note_frame, (void *)&frame, sizeof(frame)) && frame);
	EXPECT(xpfo_outside(NULL, NULL, 0) == -EINVAL && xpfo_outside(do_nothing, &frame, SIZE_MAX) == -ENOMEM);
	xpfo_leave();
	EXPECT(!xpfo_outside(note_frame, (void *)&frame, 0) && !xpfo_current());
}

static void send_secret(void *unused)
{
	char message[256] = "";

	(void)unused;
	write_secret(message + 100);
	EXPECT(!xpfo_outside(do_nothing, message, sizeof(message)) && is_secret(message + 100));
}

CASE(the_copy_is_wiped, VALGRIND | SANITIZERS)
{
	EXPECT(!call(alice, 0, 0, send_secret, NULL) && !copies_in_host_memory());
}

static UNCHECKED void peek(void *addr)
{
	(void)*(volatile char *)addr;
}

static void peek_outside(void *unused)
{
	(void)unused;
	xpfo_outside(peek, xpfo_malloc(1), 0);
	abort();
}

CASE(a_violation_outside_ends_the_call, VALGRIND)
{
	EXPECT(ends_with(XPFO_FAULT_READ, 0, 0, peek_outside, NULL));
	EXPECT(ends_with(XPFO_FAULT_READ, XPFO_CALL_SHARED_STACK, 0, peek_outside, NULL));
}

static void wait_for_release(void *unused)
{
	(void)unused;
	arrived++;
	await(&released, 1);
}

static void wait_outside(void *frame)
{
	volatile uintptr_t mine = (uintptr_t)frame;

	note_frame(frame);
	EXPECT(!xpfo_outside(wait_for_release, NULL, 0) && mine == (uintptr_t)frame);
}

static void *wait_in_alice(void *frame)
{
	EXPECT(!xpfo_call(alice, wait_outside, frame, NULL));
	return NULL;
}

CASE(each_thread_has_a_stack_and_gets_back_into_a_retired_tenant, 0)
{
	pthread_t threads[4];
	void *frames[4];

	for (int i = 0; i < 4; i++)
		threads[i] = start_thread(wait_in_alice, (void *)&frames[i]);
	await(&arrived, 4);
	for (int i = 0; i < 4; i++)
		EXPECT(xpfo_owner(frames[i]) == alice && !can_read(frames[i]) && frames[i] != frames[(i + 1) % 4]);
	EXPECT(!xpfo_enter(bob));
	released = 1;
	EXPECT(xpfo_tenant_retire(alice, 20 * MS) == -ETIMEDOUT || opts.isolation == XPFO_ISOLATE_THREADS);
	xpfo_leave();
	EXPECT(!xpfo_tenant_retire(alice, XPFO_FOREVER));
	for (int i = 0; i < 4; i++)
		EXPECT(!pthread_join(threads[i], NULL) && !can_read(frames[i]));
	EXPECT(!xpfo_tenant_destroy(alice) && !pool_memory());
}

static void retire_alice(void *unused)
{
	(void)unused;
	EXPECT(xpfo_tenant_retire(alice, XPFO_FOREVER) == -EDEADLK);
}

CASE(a_thread_does_not_wait_for_its_own_return, 0)
{
	EXPECT(!xpfo_enter(alice) && !xpfo_outside(retire_alice, NULL, 0) && xpfo_current() == alice);
	xpfo_leave();
}

static void on_cancel(void *block)
{
	released = xpfo_current() == alice && can_read(block);
}

static void wait_to_be_cancelled(void *unused)
{
	pthread_cleanup_push(on_cancel, xpfo_malloc(1));
	xpfo_outside(wait_for_release, unused, 0);
	pthread_cleanup_pop(0);
}

static void *be_cancelled(void *unused)
{
	EXPECT(xpfo_call(alice, wait_to_be_cancelled, unused, NULL) > 0);
	return NULL;
}

CASE(a_cancelled_thread_comes_back_in_first, SANITIZERS)
{
	pthread_t thread = start_thread(be_cancelled, NULL);

	await(&arrived, 1);
	EXPECT(!pthread_cancel(thread) && !pthread_join(thread, NULL) && released);
	EXPECT(!xpfo_tenant_destroy(alice));
}

static struct xpfo_stall stall;
static atomic_int stalls, holder;

static void note_stall(const struct xpfo_stall *seen, void *arg)
{
	EXPECT(arg == &stall && xpfo_enter(bob) == -EDEADLK && stats_of(seen->tenant).stall_thread == seen->thread);
	stall = *seen;
	stalls++;
}

static void *hold_alice(void *unused)
{
	EXPECT(!xpfo_enter(alice));
	holder = gettid();
	await(&stalls, 1);
	usleep(50000);
	xpfo_leave();
	return unused;
}

CASE(a_stall_is_named_once_however_threads_wait, 0)
{
	const unsigned long long waits[] = {XPFO_FOREVER, MS, 0};

	opts.stall_ns = 20 * MS;
	opts.on_stall = note_stall;
	opts.stall_arg = &stall;
	opts.max_keys = 1;
	for (int i = 0; i < 3; i++) {
		rebuild();
		stalls = holder = 0;

		pthread_t thread = start_thread(hold_alice, NULL);

		await(&holder, 1);
		while (xpfo_enter_timed(bob, waits[i]))
			usleep(100);
		xpfo_leave();
		EXPECT(!pthread_join(thread, NULL) && stalls == 1 && stats_of(alice).stalls == 1 &&
		       !stats_of(bob).stalls);
		EXPECT(stall.tenant == alice && stall.thread == holder && stall.ns >= 20 * MS);
		EXPECT(stats_of(alice).stall_ns >= stall.ns);
	}
}

CASE(the_wait_to_enter_is_bounded, 0)
{
	struct xpfo_call_opts how = {.size = sizeof(how), .wait_ns = 5 * MS};

	opts.max_keys = 1;
	rebuild();

	pthread_t thread = start_thread(hold_alice, NULL);

	await(&holder, 1);
	EXPECT(xpfo_call_with(bob, &how, do_nothing, NULL, NULL) == -ETIMEDOUT && !stats_of(bob).retired);
	stalls = 1;
	EXPECT(!pthread_join(thread, NULL) && !xpfo_call_with(bob, &how, do_nothing, NULL, NULL));
}
