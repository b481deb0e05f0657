/* SPDX-License-Identifier: MIT */
/* The counts of a tenant's pages. The caller holds the tenant's lock. */
#pragma once

#include "pages/area.h"

/* A tenant may keep this much for good: less than it costs to have the keeper visit it. */
#define KEPT_BYTES (64 * KIB)

/* Counts held pages into the cache with a sign of 1, or out of it with -1. */
void hold_count_cached(struct xpfo_tenant *tenant, struct piece piece, int sign);

/* Sees to it that cached pages are returned in the end. False if the keeper cannot do it. */
bool hold_watch(struct xpfo_tenant *tenant);

/* A window or a long copy has ended, so pages that were freed under it can now be returned. */
static inline void hold_unblocked(struct xpfo_tenant *tenant)
{
	if (tenant->memory.cached)
		hold_watch(tenant);
}

/* Lists the tenant as one that may have pages to return; the first even if it is marked so. */
void relist(struct xpfo_tenant *tenant);
void note_reclaimable(struct xpfo_tenant *tenant);

/* sign is 1 to make held blocks count as huge, or -1 for the reverse. */
void count_blocks(struct xpfo_tenant *tenant, struct piece blocks, int sign);

/* The blocks under a piece stop counting as huge, and their padding becomes ordinary cached pages. */
void huge_split(struct xpfo_tenant *tenant, struct piece piece);

/* The same for every block with padding. A full block costs nothing, and stays. */
void huge_split_padded(struct xpfo_tenant *tenant);

/* Changes tenant->memory.huge_free or tenant->memory.huge_untouched, and the pool's sum with it. */
static inline void huge_add_padding(struct xpfo_tenant *tenant, size_t *count, ptrdiff_t change)
{
	*count += change;
	if (change)
		add_relaxed(&tenant->pool->padding, change);
}

/* The tenant is going. */
void huge_forget(struct xpfo_tenant *tenant);
