/* SPDX-License-Identifier: MIT */
/* What xpfo_outside_check() tells a wrapper, for each kind of caller. */
#include "cases.h"

#include <link.h>

static volatile int verdict;

static bool is_wrapper(const void *function);

static NOINLINE void wrapper(void)
{
	verdict = xpfo_outside_check(is_wrapper);
}

static bool is_wrapper(const void *function)
{
	return function == (const void *)wrapper;
}

static bool is_never_a_wrapper(const void *function)
{
	(void)function;
	return false;
}

/* The count keeps this frame under the wrapper's. */
static NOINLINE void from_the_program(void *unused)
{
	static volatile unsigned calls;

	(void)unused;
	verdict = 1;
	wrapper();
	calls++;
}

/* An optimiser makes this a jump, so that the wrapper returns straight to libxpfo. */
static void from_a_tail_call(void *unused)
{
	(void)unused;
	wrapper();
}

static void from_an_item(void *unused, int err)
{
	EXPECT(!err);
	from_a_tail_call(unused);
}

static int be_called_back(struct dl_phdr_info *info, size_t size, void *unused)
{
	from_the_program(unused);
	return info && size;
}

static void from_a_callback(void *unused)
{
	EXPECT(dl_iterate_phdr(be_called_back, unused));
}

static void handle(int sig)
{
	(void)sig;
	from_the_program(NULL);
}

static void from_a_handler(void *unused)
{
	(void)unused;
	EXPECT(!raise(SIGUSR1));
}

static void from_a_cleanup(void *unused)
{
	EXPECT(!xpfo_cleanup_push(from_the_program, unused));
	xpfo_leave();
}

static int verdict_on(void (*fn)(void *arg), unsigned flags)
{
	verdict = 1;
	EXPECT(!call(alice, flags, 0, fn, NULL));
	return verdict;
}

CASE(a_wrapper_may_step_out_for_the_program, 0)
{
	struct xpfo_batch *batch = NULL;

	EXPECT(xpfo_outside_check(NULL) == -EINVAL && !xpfo_outside_check(is_never_a_wrapper));
	for (unsigned flags = 0; flags <= XPFO_CALL_SHARED_STACK; flags += XPFO_CALL_SHARED_STACK)
		EXPECT(!verdict_on(from_the_program, flags) && !verdict_on(from_a_tail_call, flags));
	EXPECT(!xpfo_enter(alice) && xpfo_outside_check(is_never_a_wrapper) == -EDEADLK);
	from_the_program(NULL);
	xpfo_leave();
	EXPECT(!verdict);
	verdict = 1;
	EXPECT(!xpfo_batch_create(NULL, &batch) && !xpfo_batch_add(batch, alice, from_an_item, NULL));
	EXPECT(!xpfo_batch_run(batch) && !verdict);
	xpfo_batch_destroy(batch);
}

CASE(a_wrapper_stays_inside_for_the_runtime, 0)
{
	EXPECT(verdict_on(from_a_callback, 0) == -EBUSY);
	for (int flags = 0; flags <= SA_ONSTACK; flags += SA_ONSTACK) {
		EXPECT(!sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle, .sa_flags = flags}, NULL));
		EXPECT(verdict_on(from_a_handler, 0) == -EDEADLK);
	}
	verdict = 1;
	EXPECT(ends_with(XPFO_FAULT_MISUSE, 0, 0, from_a_cleanup, NULL) && verdict == -EDEADLK);
}
