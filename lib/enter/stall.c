/* SPDX-License-Identifier: MIT */
/*
 * Naming the threads that keep others waiting.
 *
 * Entering reads no clock. Waiting threads look at all the others now and then, and a thread that is found on the same
 * visit again has been inside all along. So a stall also shows when each waiter gives up long before stall_ns.
 */
#include "enter/stall.h"

#include "tenant/self.h"

/* A stall is named at most two looks late. */
#define LOOKS_PER_STALL 16

static struct list visitors = {&visitors, &visitors};
static uint64_t looked_at;

void visitors_add(struct visitor *visitor)
{
	list_append(&visitors, &visitor->link);
}

void visitors_forget(void)
{
	/* The parent's records cannot be freed safely. Keeping them in reach keeps leak checkers quiet. */
	static struct visitor *volatile inherited;

	if (!list_empty(&visitors)) {
		struct visitor *first = container_of(visitors.next, struct visitor, link);

		first->inherited = inherited;
		inherited = first;
	}
	list_init(&visitors);
}

uint64_t stalls_next_look(const struct xpfo_pool *pool)
{
	return looked_at + max(pool->opts.stall_ns / LOOKS_PER_STALL, NS_PER_MS);
}

/* Updates the statistics, and stops at the first stall that is new. */
static bool find_new(uint64_t stall_ns, uint64_t now, struct xpfo_stall *out)
{
	struct visitor *visitor;

	list_for_each (visitor, &visitors, struct visitor, link) {
		/* The lock keeps the tenant from being destroyed, even if the thread leaves now. */
		uint64_t visit = load_acquire(&visitor->visit);
		struct xpfo_tenant *tenant = load_acquire(&visitor->tenant);

		if (visit != visitor->seen_visit) {
			visitor->seen_visit = visit;
			visitor->seen_at = now;
			visitor->reported = false;
		}
		if (!tenant || now - visitor->seen_at < stall_ns || visit != load_relaxed(&visitor->visit))
			continue;
		*out = (struct xpfo_stall){.tenant = tenant, .ns = now - visitor->seen_at, .thread = visitor->thread};
		tenant->entry.stall_ns = out->ns;
		tenant->entry.stall_thread = out->thread;
		if (!visitor->reported) {
			visitor->reported = true;
			add_relaxed(&tenant->events.stalls, 1);
			return true;
		}
	}
	return false;
}

static void call_back(const struct xpfo_pool *pool, const struct xpfo_stall *stall)
{
	struct guard *guard = self.guard;
	int saved = errno, cancel;

	/* The thread stands in line, so it must neither be cancelled nor jump out. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	self.guard = NULL;
	self.reporting = true;
	pool->opts.on_stall(stall, pool->opts.stall_arg);
	self.reporting = false;
	self.guard = guard;
	pthread_setcancelstate(cancel, NULL);
	errno = saved;
}

bool stalls_report(struct xpfo_pool *pool, uint64_t now, pthread_mutex_t *gate_lock)
{
	struct xpfo_stall stall;

	if (now < stalls_next_look(pool))
		return false;
	while (find_new(pool->opts.stall_ns, now, &stall)) {
		if (!pool->opts.on_stall)
			continue;
		xpfo_tenant_ref(stall.tenant);
		pthread_mutex_unlock(gate_lock);
		call_back(pool, &stall);
		xpfo_tenant_unref(stall.tenant);
		pthread_mutex_lock(gate_lock);
		/* The look is not over, so the next call goes on with it. */
		return true;
	}
	looked_at = now;
	return false;
}
