/* SPDX-License-Identifier: MIT */
/* Sharing out mappings and huge pages by heat. */
#pragma once

#include "tenant/heat.h"

struct ranked {
	struct xpfo_tenant *tenant;
	unsigned heat;
	unsigned claim; /* to mappings of its own */
};

/* The keeper calls these two in turn. The first sorts the tenants, hottest first. */
void share_mappings(struct xpfo_pool *pool, struct ranked *all, size_t n);

/* Returns true if it stopped early, so that the ranking can be renewed. */
bool share_huge_pages(struct xpfo_pool *pool, struct ranked *all, size_t n);
