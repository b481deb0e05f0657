/* SPDX-License-Identifier: MIT */
/* A plugin with a copy of the jemalloc adapter inside it. It leaves behind handlers for thread exit and fork. */
#include <xpfo/jemalloc.h>

int plugin_run(void);

int plugin_run(void)
{
	struct xpfo_pool *pool;
	struct xpfo_tenant *tenant;
	struct xpfo_arena *arena;

	if (xpfo_pool_create(NULL, &pool) || xpfo_tenant_create(pool, NULL, &tenant) ||
	    xpfo_arena_create(tenant, &arena))
		return 1;

	void *block = xpfo_arena_malloc(arena, 100, 0);

	xpfo_arena_free(arena, block);
	return !block || xpfo_arena_destroy(arena) || xpfo_pool_destroy(pool);
}
