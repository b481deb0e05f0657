/* SPDX-License-Identifier: MIT */
/* The handles of pools and tenants. */
#include "tenant/tenant.h"

#include "util/memory.h"

int pool_check(const struct xpfo_pool *pool)
{
	if (!pool)
		return fail_null();
	return pool->generation == os_generation() ? 0 : fail_inherited();
}

void pool_unref(struct xpfo_pool *pool)
{
	if (refs_drop(&pool->refs))
		own_free(pool);
}

struct xpfo_tenant *xpfo_tenant_ref(struct xpfo_tenant *tenant)
{
	if (tenant)
		add_relaxed(&tenant->refs, 1);
	return tenant;
}

void xpfo_tenant_unref(struct xpfo_tenant *tenant)
{
	if (tenant && tenant->generation == os_generation() && refs_drop(&tenant->refs))
		tenant->pool->free_tenant(tenant);
}

int tenant_lock_all(struct xpfo_tenant *tenant)
{
	int err = tenant_check(tenant);

	if (err)
		return err;
	pthread_mutex_lock(&tenant->upkeep);
	if ((err = tenant_lock(tenant)))
		pthread_mutex_unlock(&tenant->upkeep);
	return err;
}

void tenant_unlock_all(struct xpfo_tenant *tenant)
{
	tenant_unlock(tenant);
	pthread_mutex_unlock(&tenant->upkeep);
}

const char *xpfo_tenant_name(const struct xpfo_tenant *tenant)
{
	return tenant ? tenant->name : "";
}

void *xpfo_tenant_user(const struct xpfo_tenant *tenant)
{
	return tenant ? tenant->user : NULL;
}

void xpfo_tenant_set_user(struct xpfo_tenant *tenant, void *user)
{
	if (tenant)
		tenant->user = user;
}

int xpfo_pool_foreach(struct xpfo_pool *pool, int (*visit)(struct xpfo_tenant *tenant, void *arg), void *arg)
{
	struct xpfo_tenant *tenant;
	size_t n = 0;
	int result = visit ? pool_check(pool) : fail_null();

	if (result)
		return result;
	pthread_mutex_lock(&pool->lock);

	struct xpfo_tenant **tenants = (struct xpfo_tenant **)own_calloc(pool->tenant_count + 1, sizeof(*tenants));

	if (tenants)
		list_for_each (tenant, &pool->tenants, struct xpfo_tenant, link)
			tenants[n++] = xpfo_tenant_ref(tenant);
	pthread_mutex_unlock(&pool->lock);
	if (!tenants)
		return fail_no_memory();

	for (size_t i = 0; i < n; i++) {
		if (!result && !tenants[i]->dead)
			result = visit(tenants[i], arg);
		xpfo_tenant_unref(tenants[i]);
	}
	own_free((void *)tenants);
	return result;
}

void tenant_list_reclaimable(struct xpfo_tenant *tenant)
{
	struct xpfo_pool *pool = tenant->pool;

	pthread_mutex_lock(&pool->lock);
	/* A tenant that has left the pool's list is gone. */
	if (!list_empty(&tenant->link) && list_empty(&tenant->memory.reclaim_link))
		list_append(&pool->reclaimable, &tenant->memory.reclaim_link);
	tenant->memory.reclaimable = true;
	pthread_mutex_unlock(&pool->lock);
}
