/* SPDX-License-Identifier: MIT */
/* Threads of one tenant that use each other's locals. */
#include "cases.h"

static atomic_int arrived, released;
static pthread_t threads[2];
static char *_Atomic local;
static bool offers;

static void wait_for_release(void *unused)
{
	(void)unused;
	arrived++;
	await(&released, 1);
}

static UNCHECKED void wait_with_a_local(void *unused)
{
	char mine[1] = {'a'};

	local = mine;
	if (offers)
		xpfo_locals_offer();
	EXPECT(!xpfo_outside(wait_for_release, unused, 0) && mine[0] == 'a');
}

static void *wait_in_alice(void *unused)
{
	EXPECT(!xpfo_call(alice, wait_with_a_local, unused, NULL));
	return NULL;
}

/* The first thread takes the stack that opens with the tenant, so the local is on a further one. */
static void start_waiting(void)
{
	arrived = released = 0;
	for (int i = 0; i < 2; i++) {
		threads[i] = start_thread(wait_in_alice, NULL);
		await(&arrived, i + 1);
	}
}

static void end_waiting(void)
{
	released = 1;
	EXPECT(!pthread_join(threads[0], NULL) && !pthread_join(threads[1], NULL));
}

static bool is_open_in(struct xpfo_tenant *tenant)
{
	EXPECT(!xpfo_enter(tenant));

	bool open = can_read(local);

	xpfo_leave();
	return open;
}

static void expect_shared_until_the_call_ends(void)
{
	for (int i = 0; i < 2; i++)
		EXPECT(!can_read(local) && is_open_in(alice) && !is_open_in(bob));
	end_waiting();
	EXPECT(!can_read(local) && !is_open_in(alice));
	offers = false;
	start_waiting();
	EXPECT(!is_open_in(alice));
	end_waiting();
}

static UNCHECKED void touch(void *unused)
{
	(void)unused;
	EXPECT(*(volatile char *)local == 'a');
}

static void reach(void *unused)
{
	(void)unused;
	xpfo_locals_reach(local);
}

CASE(a_touch_opens_a_local_within_its_tenant, VALGRIND)
{
	start_waiting();
	EXPECT(ends_with(XPFO_FAULT_READ, 0, 0, touch, NULL) && !is_open_in(alice));
	EXPECT(!call(alice, 0, 0, touch, NULL));
	EXPECT(ends_with(XPFO_FAULT_READ, 0, 0, touch, NULL));
	expect_shared_until_the_call_ends();
	EXPECT(call(alice, 0, 0, touch, NULL) == -EFAULT);
}

CASE(a_local_is_reached_only_from_its_tenant, 0)
{
	/* With keys, bob then gets the one that alice had. */
	opts.max_keys = 1;
	rebuild();
	start_waiting();
	reach(NULL);
	EXPECT(!call(bob, 0, 0, reach, NULL) && !can_read(local) && !is_open_in(alice));
	EXPECT(!call(alice, 0, 0, reach, NULL));
	expect_shared_until_the_call_ends();
}

CASE(offered_locals_open_with_their_tenant, 0)
{
	xpfo_locals_offer();
	offers = true;
	start_waiting();
	expect_shared_until_the_call_ends();
}

static void reach_until_released(void *unused)
{
	arrived++;
	while (!released)
		reach(unused);
}

static void *keep_reaching(void *unused)
{
	EXPECT(!xpfo_call(alice, reach_until_released, unused, NULL));
	return NULL;
}

static void show_frame(void *unused)
{
	(void)unused;
	local = __builtin_frame_address(0);
}

CASE(a_stack_that_is_reached_as_its_call_ends_closes_with_the_tenant, VALGRIND)
{
	for (int round = 0; round < 5; round++) {
		arrived = released = 0;

		pthread_t thread = start_thread(keep_reaching, NULL);

		await(&arrived, 1);
		for (int i = 0; i < 20; i++)
			EXPECT(!call(alice, 0, 0, show_frame, NULL));
		released = 1;
		EXPECT(!pthread_join(thread, NULL) && !can_read(local) && !is_open_in(bob));
	}
}

static atomic_long *_Atomic tally;
static long counted;

static void count_until_released(void *unused)
{
	(void)unused;
	arrived++;
	for (; !released; counted++)
		++*tally;
}

static void *keep_counting(void *unused)
{
	EXPECT(!xpfo_call(alice, count_until_released, unused, NULL));
	return NULL;
}

static void fork_beside_a_writer(void *unused)
{
	atomic_long mine = 0;

	tally = &mine;

	pthread_t thread = start_thread(keep_counting, unused);

	await(&arrived, 1);
	for (int i = 0; i < 10; i++) {
		int status = -1;
		pid_t child = fork();

		if (!child)
			_exit(0);
		EXPECT(waitpid(child, &status, 0) == child && !status);
	}
	released = 1;
	EXPECT(!pthread_join(thread, NULL) && mine == counted);
	tally = NULL;
}

CASE(a_fork_loses_no_write_to_its_locals, VALGRIND | SANITIZERS | EMULATOR)
{
	EXPECT(!call(alice, 0, 0, fork_beside_a_writer, NULL));
}
