/* SPDX-License-Identifier: MIT */
/*
 * Huge pages, a 2 MiB block at a time. Opening or closing a huge block changes one page-table entry instead of 512.
 * The caller holds the tenant's lock.
 */
#pragma once

#include "tenant/area.h"

struct block {
	struct area *area; /* NULL to start from the tenant's first */
	size_t first;
	size_t pages;     /* a block's, or several's if they are all resident */
	size_t padding;   /* pages that would be resident only because it is huge */
	size_t untouched; /* those of them that are handed out */
};

/* Moves *block on to the first, from where it is, that is worth a huge page. */
bool huge_next_block(struct xpfo_tenant *tenant, struct block *block);

/* Needs upkeep too, as it drops the lock during the collapse. Returns 0, -errno or OVER_POOL_CAP. */
int huge_promote(struct xpfo_tenant *tenant, const struct block *block);

/* The blocks under a piece stop counting as huge, and their padding becomes ordinary cached pages. */
void huge_split(struct xpfo_tenant *tenant, struct piece piece);

/* The same for every block with padding. A full block costs nothing, and stays. */
void huge_split_padded(struct xpfo_tenant *tenant);

/* Changes tenant->huge_free or tenant->huge_untouched, and the pool's sum with it. */
static inline void huge_add_padding(struct xpfo_tenant *tenant, size_t *count, ptrdiff_t change)
{
	*count += change;
	if (change)
		add_relaxed(&tenant->pool->padding, change);
}

/* The tenant is going. */
void huge_forget(struct xpfo_tenant *tenant);
