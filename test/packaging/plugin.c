/* SPDX-License-Identifier: MIT */
/* A plugin with a copy of the library inside it. It leaves behind a thread, and handlers for thread exit and fork. */
#include <xpfo/xpfo.h>

int plugin_run(void);

int plugin_run(void)
{
	struct xpfo_pool *pool;
	struct xpfo_tenant *tenant;

	/* A hot tenant starts the background thread. */
	if (xpfo_pool_create(NULL, &pool) || xpfo_tenant_create(pool, NULL, &tenant) ||
	    xpfo_tenant_set_hot(tenant, true) || xpfo_enter(tenant))
		return 1;

	void *block = xpfo_malloc(100);

	xpfo_free(block);
	xpfo_leave();
	return !block;
}
