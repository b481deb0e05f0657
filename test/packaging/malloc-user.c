/* SPDX-License-Identifier: MIT */
/* A program whose malloc() is xpfo-malloc's. */
#include <stdio.h>
#include <stdlib.h>
#include <xpfo/audit.h>
#include <xpfo/fault.h>
#include <xpfo/malloc.h>

#include "require.h"

static void *volatile block;

static void allocate(void *unused)
{
	(void)unused;
	block = calloc(1, 100);
}

int main(void)
{
	struct xpfo_pool *pool;
	struct xpfo_tenant *tenant = NULL;

	REQUIRE(!xpfo_malloc_exempt("libnone") && !xpfo_audit_start());
	REQUIRE(!xpfo_pool_create(NULL, &pool) && !xpfo_tenant_create(pool, NULL, &tenant));
	REQUIRE(!xpfo_call(tenant, allocate, NULL, NULL) && xpfo_owner(block) == tenant);
	REQUIRE(!xpfo_pool_destroy(pool));
	puts("isolated");
}
