/* SPDX-License-Identifier: MIT */
/* Getting memory back from all tenants of a pool. The caller holds no lock. */
#pragma once

#include "pages/budget.h"

/* Makes tenants return what they can until n pages fit under the pool's cap, and says whether they then do. */
MUST_USE bool pool_make_room(struct xpfo_pool *pool, size_t n);

/* Makes them return all that they can. */
void pool_reclaim_all(struct xpfo_pool *pool);

/* Comes after the pool was charged. It takes padding back before the new pages can take the cgroup over its limit. */
static inline void pool_check_headroom(struct xpfo_pool *pool)
{
	/* What was padding stays cached while its huge page cannot be split. */
	if (unlikely(load_relaxed(&pool->padding) || load_relaxed(&pool->cached) > OS_HUGE_PAGES / 2) &&
	    load_relaxed(&pool->budget.valid_until) &&
	    load_relaxed(&pool->frames.charged) > load_relaxed(&pool->budget.safe_charge) && budget_is_overrun(pool))
		pool_reclaim_all(pool);
}

/* Asks the kernel what it holds for the pool, and returns whatever that is beyond the charge. */
void pool_reconcile(struct xpfo_pool *pool);

/* Returns what stray accesses have brought into a tenant's holes. */
void tenant_drop_strays(struct xpfo_tenant *tenant);

/* Returns a tenant's empty slabs and cached pages, and if asked the padding of its huge pages. */
int tenant_trim(struct xpfo_tenant *tenant, bool padding);
