/* SPDX-License-Identifier: MIT */
/* The pool's background thread: it returns cached pages, and shares out what makes a switch cheap. */
#include "tenant/keeper.h"

#include <stdlib.h>

#include "tenant/gate.h"
#include "tenant/heat.h"
#include "tenant/hold.h"
#include "tenant/thread.h"
#include "tenant/view.h"

/* A cached page is returned after one or two ticks unused. */
#define TICK_NS (250 * NS_PER_MS)

/* While it runs, every close in the process costs a shootdown; so kicks get it at most this share of the time. */
#define KICK_SHARE 20
#define KICK_GAP_NS NS_PER_MS

/* A keeper that is stuck with a worker's low priority ends after this long, so that a better thread may start one. */
#define LOW_PRIORITY_NS (2 * NS_PER_SEC)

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
	if (tick)
		gate_look_for_workers();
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

/*
 * Called with the pool's lock, which it drops for good. The tenants stay listed for the next keeper, which whoever
 * needs one will start. As there may never be one, their cached pages go now.
 */
static void resign(struct xpfo_pool *pool)
{
	size_t n;
	struct ranked *all = list_watched(&pool->keeper, &n);
	struct xpfo_tenant *tenant;

	list_for_each (tenant, &pool->keeper.watched, struct xpfo_tenant, watch_link)
		tenant->watched = false;
	pool->keeper.running = false;
	os_thread_detach();
	pthread_mutex_unlock(&pool->lock);
	for (size_t i = 0; i < n; i++) {
		xpfo_tenant_trim(all[i].tenant);
		xpfo_tenant_unref(all[i].tenant);
	}
	free(all);
}

static void *run(void *arg)
{
	struct xpfo_pool *pool = arg;
	struct keeper *keeper = &pool->keeper;
	uint64_t tick_at = os_deadline(TICK_NS), kick_at = 0;
	uint64_t resign_at = os_thread_settle(&pool->placement) ? OS_NEVER : os_deadline(LOW_PRIORITY_NS);

	pthread_mutex_lock(&pool->lock);
	while (!keeper->stopping) {
		uint64_t now = os_now(), due = keeper->kicked ? min(kick_at, tick_at) : tick_at;
		bool tick = now >= tick_at;

		if (now < due) {
			os_wait(&keeper->wake, &pool->lock, due);
			continue;
		}
		/* Only at a tick, so that short-lived tenants and threads do not each start it again. */
		if (tick && (list_empty(&keeper->watched) || !threads_have_user() || now > resign_at)) {
			resign(pool);
			return NULL;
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

	/* A keeper that is resigning must not start the next. */
	if (keeper->running || keeper->stopping || os_in_background || os_now_coarse() < keeper->retry_at)
		return keeper->running;
	keeper->running = !os_thread_start(&keeper->thread, "xpfo-keeper", &pool->placement, run, pool);
	keeper->failures = keeper->running ? 0 : keeper->failures + 1;
	keeper->retry_at = keeper->failures > 1 ? os_now_coarse() + NS_PER_SEC : 0;
	return keeper->running;
}

static bool enlist(struct xpfo_tenant *tenant, bool kick)
{
	struct xpfo_pool *pool = tenant->pool;
	struct keeper *keeper = &pool->keeper;

	pthread_mutex_lock(&pool->lock);

	bool running = start(pool), wake = kick && !keeper->kicked;

	if (running && !atomic_exchange(&tenant->watched, true) && list_empty(&tenant->watch_link))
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
