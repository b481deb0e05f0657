/* SPDX-License-Identifier: MIT */
/* It names no function of xpfo-blocking's, like a program that waits only through other libraries. */
#include <dlfcn.h>
#include <stdio.h>
#include <xpfo/fault.h>

#include "require.h"

static void nap(void *unused)
{
	int (*sleep_us)(unsigned) = (int (*)(unsigned))dlsym(RTLD_DEFAULT, "usleep");

	(void)unused;
	REQUIRE(sleep_us && !sleep_us(1000));
}

int main(void)
{
	struct xpfo_tenant_stats stats = {.size = sizeof(stats)};
	struct xpfo_pool *pool = NULL;
	struct xpfo_tenant *tenant = NULL;

	REQUIRE(!xpfo_pool_create(NULL, &pool) && !xpfo_tenant_create(pool, NULL, &tenant));
	REQUIRE(!xpfo_call(tenant, nap, NULL, NULL) && !xpfo_tenant_get_stats(tenant, &stats));
	REQUIRE(stats.enters == 2);
	puts("isolated");
	return xpfo_pool_destroy(pool) != 0;
}
