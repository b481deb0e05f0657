/* SPDX-License-Identifier: MIT */
/* The pool's background thread: it returns cached pages, and shares out what makes a switch cheap. */
#include "tenant/keeper.h"

#include <stdlib.h>

#include "tenant/heat.h"
#include "tenant/hold.h"
#include "tenant/view.h"

/* A cached page is returned after one or two ticks unused. */
#define TICK_NS (250 * NS_PER_MS)

/* While it runs, every close in the process costs a shootdown; so kicks get it at most this share of the time. */
#define KICK_SHARE 20
#define KICK_GAP_NS NS_PER_MS

void keeper_init(struct keeper *keeper)
{
	*keeper = (struct keeper){.wake = PTHREAD_COND_INITIALIZER};
	list_init(&keeper->watched);
}

/* Called with the pool's lock. The entries hold references. */
static struct ranked *list_watched(struct keeper *keeper, size_t *n)
{
	struct xpfo_tenant *tenant;
	size_t count = 0;

	list_for_each (tenant, &keeper->watched, struct xpfo_tenant, watch_link)
		count++;

	struct ranked *all = calloc(count + 1, sizeof(*all));

	*n = 0;
	if (all)
		list_for_each (tenant, &keeper->watched, struct xpfo_tenant, watch_link)
			all[(*n)++].tenant = xpfo_tenant_ref(tenant);
	return all;
}

static void tend(struct xpfo_tenant *tenant)
{
	struct tenant_heap *heap = load_acquire(&tenant->heap);
	unsigned enters = load_relaxed(&tenant->events.enters);
	bool idle = enters == tenant->seen_enters, was_idle = tenant->seen_idle;

	tenant->seen_enters = enters;
	tenant->seen_idle = idle;
	if (heap && idle && (!was_idle || !heat_rank(tenant, heat_epoch())))
		heap->ops->trim(heap);
	if (tenant_lock_all(tenant))
		return;
	hold_age(tenant);
	/* Whoever marks a tenant hot wants no faults when it wakes. */
	if (!tenant->marked_hot)
		view_shed(tenant, idle);
	/* Under the tenant's lock, so that a free cannot slip in between and count on being watched. */
	if (idle && !tenant->unswept && !tenant->apart && !tenant->huge_free && !heat_rank(tenant, heat_epoch())) {
		tenant->paid_us = 0;
		pthread_mutex_lock(&tenant->pool->lock);
		list_remove(&tenant->watch_link);
		tenant->watched = false;
		pthread_mutex_unlock(&tenant->pool->lock);
	}
	tenant_unlock_all(tenant);
}

/* Called with the pool's lock, which it drops. Returns when a kick may start the next round. */
static uint64_t do_round(struct xpfo_pool *pool, bool tick)
{
	uint64_t start = os_now();
	size_t n;
	struct ranked *all = pool->keeper.round = list_watched(&pool->keeper, &n);

	pthread_mutex_unlock(&pool->lock);
	for (size_t i = 0; tick && i < n; i++)
		tend(all[i].tenant);
	heat_share_mappings(pool, all, n);

	uint64_t rest = tick ? 0 : KICK_SHARE * (os_now() - start);
	bool unfinished = heat_share_huge_pages(pool, all, n);

	for (size_t i = 0; i < n; i++)
		xpfo_tenant_unref(all[i].tenant);
	free(all);
	pthread_mutex_lock(&pool->lock);
	pool->keeper.kicked |= unfinished;
	return unfinished ? 0 : os_deadline(max(rest, KICK_GAP_NS));
}

static void *run(void *arg)
{
	struct xpfo_pool *pool = arg;
	struct keeper *keeper = &pool->keeper;
	uint64_t tick_at = os_deadline(TICK_NS), kick_at = 0;

	pthread_mutex_lock(&pool->lock);
	while (!keeper->stopping) {
		uint64_t now = os_now(), due = keeper->kicked ? min(kick_at, tick_at) : tick_at;
		bool tick = now >= tick_at;

		/* Only after a whole tick with nothing to do, so that short-lived tenants do not each wake it. */
		keeper->parked = tick && list_empty(&keeper->watched);
		if (keeper->parked || now < due) {
			os_wait(&keeper->wake, &pool->lock, keeper->parked ? OS_NEVER : due);
			if (keeper->parked)
				tick_at = os_deadline(TICK_NS);
			continue;
		}
		keeper->kicked = false;
		kick_at = do_round(pool, tick);
		if (tick)
			tick_at = os_deadline(TICK_NS);
	}
	pthread_mutex_unlock(&pool->lock);
	return NULL;
}

static bool start(struct xpfo_pool *pool)
{
	struct keeper *keeper = &pool->keeper;

	if (!keeper->running && !keeper->stopping && os_now_coarse() >= keeper->retry_at) {
		keeper->running = !os_thread_start(&keeper->thread, "xpfo-keeper", run, pool);
		keeper->retry_at = os_now_coarse() + (keeper->failures++ ? NS_PER_SEC : 0);
	}
	return keeper->running;
}

static bool enlist(struct xpfo_tenant *tenant, bool kick)
{
	struct xpfo_pool *pool = tenant->pool;
	struct keeper *keeper = &pool->keeper;

	pthread_mutex_lock(&pool->lock);

	bool running = start(pool), wake = keeper->parked || (kick && !keeper->kicked);

	if (running && !atomic_exchange(&tenant->watched, true))
		list_append(&keeper->watched, &tenant->watch_link);
	keeper->kicked |= kick;
	if (wake)
		pthread_cond_signal(&keeper->wake);
	pthread_mutex_unlock(&pool->lock);
	return running;
}

bool keeper_watch(struct xpfo_tenant *tenant)
{
	return load_relaxed(&tenant->watched) || enlist(tenant, false);
}

bool keeper_kick(struct xpfo_tenant *tenant)
{
	return enlist(tenant, true);
}

void keeper_stop(struct xpfo_pool *pool)
{
	struct keeper *keeper = &pool->keeper;

	pthread_mutex_lock(&pool->lock);

	bool running = keeper->running;

	keeper->stopping = true;
	pthread_cond_signal(&keeper->wake);
	pthread_mutex_unlock(&pool->lock);
	if (running)
		os_thread_join(keeper->thread);
}
