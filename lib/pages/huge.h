/* SPDX-License-Identifier: MIT */
/*
 * Huge pages, a 2 MiB block at a time. Opening or closing a huge block changes one page-table entry instead of 512.
 * The caller holds the tenant's lock.
 */
#pragma once

#include "pages/ledger.h"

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
