/* SPDX-License-Identifier: MIT */
/* Making room under the pool's cap. */
#include "pages/reclaim.h"

#include "pages/hold.h"

/* Returns 0 with both of the tenant's locks held. */
static int trim_heap(struct xpfo_tenant *tenant)
{
	int err = tenant_check(tenant);
	struct tenant_heap *heap = err ? NULL : load_acquire(&tenant->heap);

	if (heap)
		heap->ops->trim(heap);
	return err ? err : tenant_lock_all(tenant);
}

int xpfo_tenant_trim(struct xpfo_tenant *tenant)
{
	int err = trim_heap(tenant);

	if (err)
		return err;
	hold_release(tenant, SIZE_MAX);
	tenant_unlock_all(tenant);
	return 0;
}

/* Takes the first tenant off a list that the pool's lock guards, with a reference. */
static struct xpfo_tenant *pop_reclaimable(struct xpfo_pool *pool, struct list *list)
{
	struct xpfo_tenant *tenant = NULL;

	pthread_mutex_lock(&pool->lock);
	if (!list_empty(list)) {
		tenant = xpfo_tenant_ref(container_of(list->next, struct xpfo_tenant, memory.reclaim_link));
		list_remove(&tenant->memory.reclaim_link);
	}
	pthread_mutex_unlock(&pool->lock);
	return tenant;
}

/* Whether another thread is at work on the tenant, which may take long. */
static bool is_busy(struct xpfo_tenant *tenant)
{
	if (pthread_mutex_trylock(&tenant->upkeep))
		return true;

	bool busy = pthread_mutex_trylock(&tenant->lock);

	if (!busy)
		tenant_unlock(tenant);
	pthread_mutex_unlock(&tenant->upkeep);
	return busy;
}

static void reclaim_from(struct xpfo_tenant *tenant, size_t n)
{
	if (trim_heap(tenant))
		return;
	huge_split_padded(tenant);
	/* Only what is needed, as the caller waits for the punch. */
	hold_release(tenant, max(n, BLOCK_PAGES));
	tenant->memory.reclaimable = false;
	if (tenant->memory.cached)
		note_reclaimable(tenant);
	tenant_unlock_all(tenant);
}

/* Visits each reclaimable tenant until n pages fit. Unless patient, it passes over those that are busy. */
static bool reclaim_round(struct xpfo_pool *pool, size_t n, bool patient)
{
	struct xpfo_tenant *tenant;
	struct list unvisited;
	bool room;

	/* Moved aside, so that the walk ends even while tenants keep coming back. */
	list_init(&unvisited);
	pthread_mutex_lock(&pool->lock);
	list_move_before(&pool->reclaimable, &unvisited);
	pthread_mutex_unlock(&pool->lock);
	while (!(room = frames_room(&pool->frames) >= n) && (tenant = pop_reclaimable(pool, &unvisited))) {
		if (patient || !is_busy(tenant))
			reclaim_from(tenant, n);
		else
			relist(tenant);
		xpfo_tenant_unref(tenant);
	}
	pthread_mutex_lock(&pool->lock);
	list_move_before(&unvisited, pool->reclaimable.next);
	pthread_mutex_unlock(&pool->lock);
	return room;
}

bool hold_reclaim(struct xpfo_pool *pool, size_t n)
{
	if (n > pool->frames.max_pages)
		return false;
	/* One at a time: a second caller must not give up while the first is still making room. */
	pthread_mutex_lock(&pool->reclaim_lock);

	bool room = reclaim_round(pool, n, false) || reclaim_round(pool, n, true);

	pthread_mutex_unlock(&pool->reclaim_lock);
	return room;
}
