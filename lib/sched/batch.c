/* SPDX-License-Identifier: MIT */
/* Batches: tenants with work stand in one line, and take turns. */
#include <xpfo/batch.h>

#include "enter/gate.h"
#include "enter/guard.h"
#include "enter/private.h"
#include "enter/signals.h"
#include "os/bell.h"
#include "os/thread.h"
#include "os/unwind.h"
#include "pool/process.h"
#include "sched/groups.h"
#include "tenant/self.h"
#include "util/memory.h"
#include "util/sized.h"

/*
 * A group either stands in the line, with items, or is having its turn. So only one thread runs a tenant's items, which
 * keeps them in order.
 */
struct xpfo_batch {
	struct xpfo_batch_opts opts;
	unsigned generation;
	struct os_bell bell;

	pthread_mutex_t lock; /* guards the rest; never held while an item runs or a tenant is entered */
	struct groups groups;
	struct list line;
	size_t in_line, pending, runners;
	bool ringing; /* or about to; true while the line is not empty */
	bool closing;
};

static int check(const struct xpfo_batch *batch)
{
	if (!batch)
		return fail_null();
	return batch->generation == os_generation() ? 0 : fail_inherited();
}

int xpfo_batch_create(const struct xpfo_batch_opts *opts, struct xpfo_batch **out)
{
	if (!out)
		return fail_null();

	struct xpfo_batch *batch = own_calloc(1, sizeof(*batch));

	if (!batch)
		return fail_no_memory();

	int err = sized_read(&batch->opts, opts, &batch_opts_sizes);

	if (!err && batch->opts.flags & ~XPFO_CALL_SHARED_STACK)
		err = fail(EINVAL, "opts->flags has a bit other than XPFO_CALL_SHARED_STACK");
	if (!err)
		err = process_set_up();
	if (!err)
		err = os_bell_create(&batch->bell, batch->opts.delay_ns > 0);
	if (err) {
		own_free(batch);
		return err;
	}
	if (!batch->opts.turn_ns)
		batch->opts.turn_ns = 500 * NS_PER_US;
	if (!batch->opts.max_items)
		batch->opts.max_items = 1 << 20;
	batch->generation = os_generation();
	pthread_mutex_init(&batch->lock, NULL);
	list_init(&batch->line);
	*out = batch;
	return 0;
}

static int ring(struct xpfo_batch *batch, uint64_t delay)
{
	int err = batch->ringing ? 0 : os_bell_ring(&batch->bell, delay);

	batch->ringing = !err;
	return err;
}

/* A failure costs the event loop a needless run, which tries again. */
static void hush_if_idle(struct xpfo_batch *batch)
{
	if (batch->ringing && !batch->in_line && !os_bell_hush(&batch->bell))
		batch->ringing = false;
}

static void join_line(struct xpfo_batch *batch, struct group *group)
{
	list_append(&batch->line, &group->link);
	batch->in_line++;
}

static int add_first(struct xpfo_batch *batch, struct xpfo_tenant *tenant, struct item item)
{
	struct group *group;
	int err = ring(batch, batch->opts.delay_ns);

	if (!err)
		err = groups_add(&batch->groups, tenant, &group);
	if (!err) {
		err = items_push(&group->items, item);
		if (err)
			groups_remove(&batch->groups, group);
		else
			join_line(batch, group);
	}
	hush_if_idle(batch);
	return err;
}

static int add(struct xpfo_batch *batch, struct xpfo_tenant *tenant, struct item item)
{
	if (batch->closing)
		return fail(ESHUTDOWN, "the batch is being destroyed");
	if (batch->pending >= batch->opts.max_items)
		return fail(EAGAIN, "the batch is full: see max_items");

	struct group *group = groups_find(&batch->groups, tenant);
	int err = group ? items_push(&group->items, item) : add_first(batch, tenant, item);

	batch->pending += !err;
	return err;
}

int xpfo_batch_add(struct xpfo_batch *batch, struct xpfo_tenant *tenant, void (*fn)(void *arg, int error), void *arg)
{
	int err = tenant && fn ? check(batch) : fail_null();

	if (err)
		return err;
	pthread_mutex_lock(&batch->lock);
	err = add(batch, tenant, (struct item){fn, arg});
	pthread_mutex_unlock(&batch->lock);
	return err;
}

struct turn {
	const struct xpfo_batch *batch;
	struct xpfo_tenant *tenant;
	struct items *items;
	size_t count;
	uint64_t deadline;
	bool over;
};

static void call_next(struct turn *turn, int err)
{
	struct item item = items_pop(turn->items);

	if (turn->count++ == 0 && turn->items->first)
		turn->deadline = os_deadline(turn->batch->opts.turn_ns);
	os_call_program((void (*)(void))item.fn, item.arg, err);
	turn->over = !turn->items->first || os_now() >= turn->deadline;
}

/* The last item may have left, or got its tenant retired. */
static bool can_go_on(const struct turn *turn)
{
	return thread_tenant() == turn->tenant && !gate_is_retired(turn->tenant);
}

static void call_inside(void *arg)
{
	struct turn *turn = arg;

	do
		call_next(turn, 0);
	while (!turn->over && can_go_on(turn));
}

static int call_on_its_stack(struct turn *turn)
{
	struct lease lease;
	/* Our handler gives the program's own the key to the stack, and holds back writes to it during a fork. */
	int err = signals_catch(OS_FAULTS);

	if (err || (err = private_begin(&lease)))
		return err;
	private_run(&lease, call_inside, turn);
	private_end(&lease);
	return 0;
}

/* Makes at least one call, and returns how many. */
static size_t call_items(const struct xpfo_batch *batch, struct xpfo_tenant *tenant, struct items *items)
{
	struct turn turn = {.batch = batch, .tenant = tenant, .items = items};
	struct guard *guard = guard_current();

	/* Neither a fault nor a time limit may jump over the batch, to a guarded call further out. */
	self.guard = NULL;
	while (!turn.over) {
		int err = batch->closing ? -ESHUTDOWN : can_go_on(&turn) ? 0 : xpfo_switch(tenant);

		if (!err && batch->opts.flags & XPFO_CALL_SHARED_STACK)
			call_inside(&turn);
		else if (!err && (err = call_on_its_stack(&turn)))
			xpfo_leave();
		if (err)
			call_next(&turn, err);
	}
	self.guard = batch->generation == os_generation() ? guard : NULL;
	return turn.count;
}

/* Serves the first in line. The lock is dropped meanwhile. */
static void take_turn(struct xpfo_batch *batch)
{
	struct group *group = container_of(batch->line.next, struct group, link);
	struct items items = group->items;

	group->items = (struct items){0};
	list_remove(&group->link);
	batch->in_line--;
	hush_if_idle(batch);
	pthread_mutex_unlock(&batch->lock);

	size_t count = call_items(batch, group->tenant, &items);

	if (!batch->closing)
		xpfo_leave();

	pthread_mutex_lock(&batch->lock);
	batch->pending -= count;
	items_prepend(&group->items, items);
	if (group->items.first)
		join_line(batch, group);
	else
		groups_remove(&batch->groups, group);
}

int xpfo_batch_run(struct xpfo_batch *batch)
{
	int err = check(batch);

	if (err)
		return err;
	if (xpfo_current())
		return fail(EALREADY, "a batch cannot be run from inside a tenant");
	pthread_mutex_lock(&batch->lock);
	batch->runners++;
	for (size_t turns = batch->in_line; turns > 0 && batch->in_line && !err; turns--) {
		take_turn(batch);
		if (batch->in_line)
			err = ring(batch, 0);
	}
	hush_if_idle(batch);
	batch->runners--;
	pthread_mutex_unlock(&batch->lock);
	return err;
}

int xpfo_batch_destroy(struct xpfo_batch *batch)
{
	/* In a child, another thread may have been halfway through a change, so nothing can be freed. */
	if (!batch || batch->generation != os_generation())
		return 0;
	pthread_mutex_lock(&batch->lock);
	if (batch->runners || batch->closing) {
		pthread_mutex_unlock(&batch->lock);
		return fail(EBUSY, "the batch is running its items");
	}
	batch->closing = true;
	while (batch->in_line)
		take_turn(batch);
	pthread_mutex_unlock(&batch->lock);

	pthread_mutex_destroy(&batch->lock);
	groups_destroy(&batch->groups);
	os_bell_destroy(&batch->bell);
	own_free(batch);
	return 0;
}

int xpfo_batch_fd(const struct xpfo_batch *batch)
{
	int err = check(batch);

	return err ? err : os_fd_use(&batch->bell.handle);
}

size_t xpfo_batch_pending(struct xpfo_batch *batch)
{
	if (check(batch))
		return 0;
	pthread_mutex_lock(&batch->lock);
	size_t pending = batch->pending;
	pthread_mutex_unlock(&batch->lock);
	return pending;
}
