/* SPDX-License-Identifier: MIT */
/* The tenants that the keeper is to visit, and starting it for them. */
#include "tenant/watch.h"

#include "tenant/tenant.h"

void keeper_init(struct keeper *keeper, void *(*run)(void *pool))
{
	*keeper = (struct keeper){.run = run, .wake = PTHREAD_COND_INITIALIZER};
	list_init(&keeper->watched);
}

static bool start(struct xpfo_pool *pool)
{
	struct keeper *keeper = &pool->keeper;

	/* A keeper that is resigning must not start the next. */
	if (keeper->running || keeper->stopping || os_in_background || os_now_coarse() < keeper->retry_at)
		return keeper->running;
	keeper->running = !os_thread_start(&keeper->thread, "xpfo-keeper", &pool->placement, keeper->run, pool);
	keeper->failures = keeper->running ? 0 : keeper->failures + 1;
	keeper->retry_at = keeper->failures > 1 ? os_now_coarse() + NS_PER_SEC : 0;
	return keeper->running;
}

static bool enlist(struct xpfo_tenant *tenant, bool kick)
{
	struct xpfo_pool *pool = tenant->pool;
	struct keeper *keeper = &pool->keeper;

	pthread_mutex_lock(&pool->lock);

	/* A thread that holds a reference may get here after the tenant has left the pool. */
	bool running = !list_empty(&tenant->link) && start(pool), wake = kick && !keeper->kicked;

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
