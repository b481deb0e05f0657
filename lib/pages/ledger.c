/* SPDX-License-Identifier: MIT */
/* The counts of a tenant's pages. */
#include "pages/ledger.h"

void relist(struct xpfo_tenant *tenant)
{
	struct xpfo_pool *pool = tenant->pool;

	pthread_mutex_lock(&pool->lock);
	/* A tenant that has left the pool's list is gone. */
	if (!list_empty(&tenant->link))
		list_append(&pool->reclaimable, &tenant->memory.reclaim_link);
	pthread_mutex_unlock(&pool->lock);
}

void note_reclaimable(struct xpfo_tenant *tenant)
{
	if (likely(tenant->memory.reclaimable) || !tenant->pool->opts.max_bytes)
		return;
	tenant->memory.reclaimable = true;
	relist(tenant);
}

bool hold_watch(struct xpfo_tenant *tenant)
{
	note_reclaimable(tenant);
	tenant->memory.unswept = true;
	return tenant->memory.cached << page_shift <= KEPT_BYTES || keeper_watch(tenant);
}

void hold_count_cached(struct xpfo_tenant *tenant, struct piece piece, int sign)
{
	tenant->memory.cached += sign * (ptrdiff_t)piece.run.n;
	tenant->memory.cached_low = min(tenant->memory.cached_low, tenant->memory.cached);
	if (tenant->memory.huge)
		huge_add_padding(tenant, &tenant->memory.huge_free, sign * (ptrdiff_t)piece_count(piece, PAGE_HUGE));
}

void count_blocks(struct xpfo_tenant *tenant, struct piece blocks, int sign)
{
	piece_change(blocks, PAGE_HUGE, sign > 0 ? PAGE_HUGE : 0);
	tenant->memory.huge += sign * (ptrdiff_t)blocks.run.n;
	huge_add_padding(tenant, &tenant->memory.huge_free,
	                 sign * (ptrdiff_t)(blocks.run.n - piece_count(blocks, PAGE_OWNED)));
}

void huge_split(struct xpfo_tenant *tenant, struct piece piece)
{
	if (!tenant->memory.huge || !piece.area)
		return;
	for (size_t at = round_down(piece.run.first, BLOCK_PAGES); at < piece.run.first + piece.run.n;
	     at += BLOCK_PAGES) {
		if (piece.area->flags[at] & PAGE_HUGE) {
			count_blocks(tenant, area_piece(piece.area, at, BLOCK_PAGES), -1);
			hold_watch(tenant);
		}
	}
}

void huge_split_padded(struct xpfo_tenant *tenant)
{
	for (struct area *area = tenant->memory.areas; area; area = area->next) {
		for (size_t at = 0; tenant->memory.huge_free && at + BLOCK_PAGES <= area->reach; at += BLOCK_PAGES) {
			struct piece block = area_piece(area, at, BLOCK_PAGES);

			if (piece_count(block, PAGE_OWNED) < BLOCK_PAGES)
				huge_split(tenant, block);
		}
	}
}

void huge_forget(struct xpfo_tenant *tenant)
{
	huge_add_padding(tenant, &tenant->memory.huge_free, -(ptrdiff_t)tenant->memory.huge_free);
	huge_add_padding(tenant, &tenant->memory.huge_untouched, -(ptrdiff_t)tenant->memory.huge_untouched);
}
