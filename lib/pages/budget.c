/* SPDX-License-Identifier: MIT */
/* How much padding a pool may have. */
#include "pages/budget.h"

#include "os/cgroup.h"

#define VALID_NS (100 * NS_PER_MS)

/* By default a pool holds at most 1.5 times what its tenants use, plus 32 MiB. Small caches get a part of that. */
#define BASE_BYTES (24 * MIB)

/* Padding takes this share of what the cgroup has left, as the program may want the rest sooner than we can react. */
#define SHARE_OF_HEADROOM 8

static size_t renew(struct xpfo_pool *pool)
{
	size_t padding = pool->padding, charged = pool->frames.charged, pages = pool->opts.hot_bytes >> page_shift;
	size_t headroom = os_memory_headroom() >> page_shift;

	if (!pool->opts.hot_bytes) {
		size_t resident = frames_resident(&pool->frames), untouched = pool->budget.untouched = pool->untouched;

		pages = (BASE_BYTES >> page_shift) + (resident - min(resident, padding + pool->cached + untouched)) / 2;
		pages -= min(pages, untouched);
	}
	pages = min(pages, (headroom + padding) / SHARE_OF_HEADROOM);
	pool->budget.pages = pages;
	pool->budget.safe_charge = charged + headroom / 4;
	pool->budget.valid_until = os_now_coarse() + VALID_NS;
	return pages;
}

size_t budget_pages(struct xpfo_pool *pool)
{
	if (os_now_coarse() >= pool->budget.valid_until)
		return renew(pool);

	/* Padding that has been handed out since, and may never be touched, must not make room for more. */
	size_t pages = pool->budget.pages, untouched = pool->opts.hot_bytes ? 0 : pool->untouched;

	return pages - min(pages, untouched - min(untouched, pool->budget.untouched));
}

/* It keeps a mark of its own, as moving safe_charge would put off the check that takes padding back. */
bool budget_allows_collapse(struct xpfo_pool *pool)
{
	size_t charged = pool->frames.charged, limit = pool->budget.collapse_charge;
	uint64_t now = os_now_coarse();

	/* That check starts with the first budget, and a full block gets its padding only from later frees. */
	if (!pool->budget.valid_until)
		renew(pool);
	if (now >= pool->budget.collapse_until || (limit && charged + OS_HUGE_PAGES > limit)) {
		size_t room = (os_memory_headroom() >> page_shift) / 4;

		pool->budget.collapse_charge = limit = room >= OS_HUGE_PAGES ? charged + room : 0;
		pool->budget.collapse_until = now + VALID_NS;
	}
	return charged + OS_HUGE_PAGES <= limit;
}

bool budget_is_overrun(struct xpfo_pool *pool)
{
	/* Pages that were just charged are not yet in the cgroup's count. */
	size_t charged = pool->frames.charged, untouched = charged - min(charged, frames_resident(&pool->frames));
	size_t headroom = os_memory_headroom() >> page_shift;
	size_t spare = pool->padding + pool->cached;

	renew(pool);
	return spare > (headroom - min(headroom, untouched) + spare) / SHARE_OF_HEADROOM;
}
