/* SPDX-License-Identifier: MIT */
/* How much padding a pool may have: memory that is resident only because it completes a huge page. */
#pragma once

#include "tenant/tenant.h"

/* In pages. It is worked out afresh a few times a second, and takes the frames' lock for that. */
size_t budget_pages(struct xpfo_pool *pool);

/* Sparse blocks are made while two of these are left for dense ones, and given up when not even one is. */
static inline size_t budget_margin(size_t budget)
{
	return round_down(budget / 8, OS_HUGE_PAGES);
}

/* A collapse holds the old pages and the new one at once, which must not take the cgroup to its limit. */
bool budget_allows_collapse(struct xpfo_pool *pool);

/* Works it out now, and says whether padding and cached pages take too much of what the cgroup has left. */
bool budget_is_overrun(struct xpfo_pool *pool);
