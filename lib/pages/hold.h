/* SPDX-License-Identifier: MIT */
/*
 * The frames behind a tenant's pages. A page is held from before it is handed out until some time after it is freed,
 * so that reusing it needs no system call; in between it is cached. The caller holds the tenant's lock.
 */
#pragma once

#include "pages/ledger.h"
#include "pages/reach.h"

/* Results besides 0 and -errno: shortages that returning cached pages may cure. */
enum {
	OVER_TENANT_CAP = 1,
	OVER_POOL_CAP,
};

static inline int fail_too_large(void)
{
	return fail(ENOMEM, "one allocation is limited to 2^29 pages");
}

/* Holds those of the free pages that are not yet held. They then count as cached. */
MUST_USE int hold_pages(struct xpfo_tenant *tenant, struct piece piece);

/* The pages have just been freed and counted as cached. Keeps them or returns them, and lets them be reused. */
void hold_freed(struct xpfo_tenant *tenant, struct piece piece, bool raw);

/* The keeper's regular visit: returns the pages that were not needed since the last. Needs upkeep too. */
void hold_age(struct xpfo_tenant *tenant);

/* Returns up to quota cached pages, from the top. Needs upkeep too, as it drops the lock while it punches. */
void hold_release(struct xpfo_tenant *tenant, size_t quota);
