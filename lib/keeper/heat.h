/* SPDX-License-Identifier: MIT */
/* Sharing out mappings and huge pages by heat. */
#pragma once

#include "tenant/heat.h"

struct ranked {
	struct xpfo_tenant *tenant;
	unsigned heat;
	unsigned claim;   /* to mappings */
	size_t mappings;  /* ranges that it would have apart */
	size_t huge_free; /* pages that demoting it would return */
	bool apart, stale;
};

/* The keeper calls these two in turn. The first sorts the tenants, hottest first. */
void heat_share_mappings(struct xpfo_pool *pool, struct ranked *all, size_t n);

/* Returns true if it stopped early, so that the ranking can be renewed. */
bool heat_share_huge_pages(struct xpfo_pool *pool, struct ranked *all, size_t n);
