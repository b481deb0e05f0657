/* SPDX-License-Identifier: MIT */
/*
 * A fiber leaves its tenant when it yields, and enters it again on whichever thread resumes it. It cannot yield in a
 * guarded call, which belongs to one thread.
 */
#include "example.h"

#include <pthread.h>
#include <ucontext.h>

enum {
	TURNS = 3
};

struct fiber {
	struct xpfo_tenant *tenant;
	ucontext_t context, scheduler;
	int total;
	char stack[64 << 10]; /* host memory: the fiber runs on it while its tenant is closed */
};

static struct fiber fibers[2];

/* All that a fiber library needs: these lines around its context switch. */
static void yield(struct fiber *self)
{
	struct xpfo_tenant *tenant = xpfo_current();

	xpfo_leave();
	if (swapcontext(&self->context, &self->scheduler) != 0)
		abort();
	must(xpfo_switch(tenant));
}

static void count_turns(int number)
{
	struct fiber *self = &fibers[number];

	must(xpfo_enter(self->tenant));
	int *count = xpfo_calloc(1, sizeof(*count));
	if (!count)
		abort();
	while (++*count < TURNS)
		yield(self);
	self->total = *count;
	xpfo_free(count);
	xpfo_leave();
}

static void *resume_all(void *unused)
{
	for (int i = 0; i < 2; i++)
		if (swapcontext(&fibers[i].scheduler, &fibers[i].context) != 0)
			abort();
	return unused;
}

static void start(int number, struct xpfo_tenant *tenant)
{
	struct fiber *fiber = &fibers[number];

	if (getcontext(&fiber->context) != 0)
		abort();
	fiber->tenant = tenant;
	fiber->context.uc_stack = (stack_t){.ss_sp = fiber->stack, .ss_size = sizeof(fiber->stack)};
	fiber->context.uc_link = &fiber->scheduler;
	makecontext(&fiber->context, (void (*)(void))count_turns, 1, number);
}

int main(void)
{
	struct xpfo_pool *pool;

	must(xpfo_pool_create(NULL, &pool));
	start(0, new_tenant(pool, "alice", 0));
	start(1, new_tenant(pool, "bob", 0));

	for (int turn = 0; turn < TURNS; turn++) {
		pthread_t thread;
		claim(pthread_create(&thread, NULL, resume_all, NULL) == 0 && pthread_join(thread, NULL) == 0,
		      "a new thread resumes both fibers");
	}
	claim(fibers[0].total == TURNS && fibers[1].total == TURNS, "each kept its count in its own tenant");

	must(xpfo_pool_destroy(pool));
	return 0;
}
