/* SPDX-License-Identifier: MIT */
/* A program of someone who uses the jemalloc adapter: it checks that an arena's block is the tenant's. */
#include <stdio.h>
#include <xpfo/jemalloc.h>

int main(void)
{
	struct xpfo_pool *pool;
	struct xpfo_tenant *tenant;
	struct xpfo_arena *arena;

	if (xpfo_pool_create(NULL, &pool) || xpfo_tenant_create(pool, NULL, &tenant) ||
	    xpfo_arena_create(tenant, &arena) || xpfo_owner(xpfo_arena_malloc(arena, 100, 0)) != tenant)
		return 1;
	puts("isolated");
	return xpfo_arena_destroy(arena) || xpfo_pool_destroy(pool);
}
