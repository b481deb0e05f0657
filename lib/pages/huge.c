/* SPDX-License-Identifier: MIT */
/* Huge pages, a block at a time. */
#include "pages/huge.h"

#include "pages/hold.h"

/* A huge page has one owner and one set of rights, and pinned pages cannot be moved into one. */
#define NOT_COLLAPSIBLE (PAGE_HUGE | PAGE_AWAY | PAGE_PROTECTED | PAGE_REGISTERED | PAGE_IO)

static bool size_up(struct block *block)
{
	struct area *area = block->area;
	struct piece piece = area_piece(area, block->first, min(BLOCK_PAGES, area->reach - block->first));

	if (*piece.flags & PAGE_HUGE)
		return false;

	size_t owned = piece_count(piece, PAGE_OWNED);

	if (owned < MANY_PAGES || piece_count(piece, NOT_COLLAPSIBLE))
		return false;

	size_t resident = min(owned, os_resident_in_block(run_view(piece.run)));

	block->pages = BLOCK_PAGES;
	block->padding = BLOCK_PAGES - resident;
	block->untouched = owned - resident;
	return resident >= MANY_PAGES;
}

/* A large tenant's lock is hard to get, so full blocks are collapsed this many at a time. */
#define BLOCKS_AT_ONCE 8

static void join_full_blocks(struct block *block)
{
	while (!block->padding && block->pages < BLOCKS_AT_ONCE * BLOCK_PAGES) {
		struct block next = {.area = block->area, .first = block->first + block->pages};

		if (next.first >= block->area->reach || !size_up(&next) || next.padding)
			return;
		block->pages += next.pages;
	}
}

bool huge_next_block(struct xpfo_tenant *tenant, struct block *block)
{
	/* A collapse would swap locked pages for unlocked ones. */
	if (tenant->memory.pages < MANY_PAGES || tenant->flags & XPFO_TENANT_LOCK ||
	    !pool_has(tenant->pool, XPFO_FEATURE_HUGE_PAGES))
		return false;
	for (block->area = block->area ? block->area : tenant->memory.areas; block->area;
	     block->area = block->area->next) {
		for (; block->first < block->area->reach; block->first += BLOCK_PAGES) {
			if (size_up(block)) {
				join_full_blocks(block);
				return true;
			}
		}
		block->first = 0;
	}
	return false;
}

static bool collapse(struct xpfo_tenant *tenant, struct frame_run run)
{
	tenant_unlock(tenant);

	bool done = os_collapse(run_view(run), run_len(run));

	tenant_relock(tenant);
	return done;
}

/* After a collapse has failed somewhere in the run, finds out where. Blocks that are already huge succeed at once. */
static bool collapse_singly(struct xpfo_tenant *tenant, struct area *area, struct frame_run run)
{
	bool all = true;

	for (size_t at = 0; at < run.n; at += BLOCK_PAGES) {
		if (run.n > BLOCK_PAGES && collapse(tenant, run_part(run, at, BLOCK_PAGES)))
			continue;
		huge_split(tenant, area_piece(area, run.first + at, BLOCK_PAGES));
		all = false;
	}
	return all;
}

int huge_promote(struct xpfo_tenant *tenant, const struct block *block)
{
	struct area *area = block->area;
	struct frame_run run = {area->extent, block->first, block->pages};
	int err = area_extend(tenant, area, block->first + block->pages);

	if (err || (err = hold_pages(tenant, area_piece(area, block->first, block->pages)))) {
		hold_watch(tenant);
		return err;
	}
	/* Whoever gets a page of the padding later cannot know of a revocation in this thread's queue. */
	flush_settle(&tenant->pool->flush, run_host(run), run_len(run));
	/* Counted first, so that no free punches the block meanwhile. */
	count_blocks(tenant, area_piece(area, block->first, block->pages), 1);
	if (!collapse(tenant, run) && !collapse_singly(tenant, area, run))
		return -EAGAIN;
	/* Nothing tells whether the tenant ever uses these, so they stay charged until it frees huge pages. */
	huge_add_padding(tenant, &tenant->memory.huge_untouched,
	                 (ptrdiff_t)min(block->untouched, tenant->memory.pages - tenant->memory.huge_untouched));
	return 0;
}
