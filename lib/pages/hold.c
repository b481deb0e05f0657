/* SPDX-License-Identifier: MIT */
/* The frames behind a tenant's pages. */
#include "pages/hold.h"

#include "pages/protect.h"
#include "pages/windows.h"

/* The lock sits on the host view, whose page tables stay put. The frames are still empty while it is open for that. */
static int lock_frames(struct flush *flush, struct frame_run run)
{
	int err = flush_show(flush, run, OS_NO_KEY);

	if (!err)
		err = os_lock(run_host(run), run_len(run));
	run_hide(run, OS_NO_KEY);
	if (!err && (err = run_restore(run)))
		os_unlock(run_host(run), run_len(run));
	return err;
}

static int hold_run(struct xpfo_tenant *tenant, struct frame_run run)
{
	struct xpfo_pool *pool = tenant->pool;
	bool locked = tenant->flags & XPFO_TENANT_LOCK;

	if (!frames_charge(&pool->frames, run.n))
		return OVER_POOL_CAP;

	int err = locked ? lock_frames(&pool->flush, run) : 0;

	if (!err && (err = flush_admit(&pool->flush, run)) && locked)
		os_unlock(run_host(run), run_len(run));
	if (err) {
		run_punch(run);
		frames_uncharge(&pool->frames, run.n);
	}
	return err;
}

int hold_pages(struct xpfo_tenant *tenant, struct piece piece)
{
	struct piece part;

	while (piece_next(&piece, PAGE_HELD, &part)) {
		if (*part.flags & PAGE_HELD)
			continue;

		int err = hold_run(tenant, part.run);

		if (err)
			return err;
		piece_change(part, 0, PAGE_HELD);
		tenant->memory.cached += part.run.n;
		tenant->memory.unsurveyed = true;
		if ((tenant->memory.grown += part.run.n) >= MANY_PAGES)
			keeper_watch(tenant);
		note_reclaimable(tenant);
	}
	return 0;
}

/* Lets go of cached pages that have been punched. If the host view cannot be restored, they stay cached. */
static void let_go(struct xpfo_tenant *tenant, struct piece piece)
{
	if (flush_restore(&tenant->pool->flush, piece.run))
		return;
	if (tenant->flags & XPFO_TENANT_LOCK)
		os_unlock(run_host(piece.run), run_len(piece.run));
	hold_count_cached(tenant, piece, -1);
	piece_change(piece, PAGE_HELD | PAGE_REUSED, 0);
	frames_uncharge(&tenant->pool->frames, piece.run.n);
}

/* The kernel may still write to these, so they are reused only if a punch is seen to cut it off. */
static bool end_io(struct xpfo_tenant *tenant, struct piece piece)
{
	huge_split(tenant, piece);
	if (run_cut_off(piece.run)) {
		piece_change(piece, PAGE_IO, 0);
		let_go(tenant, piece);
		return true;
	}
	return false;
}

void hold_freed(struct xpfo_tenant *tenant, struct piece piece, bool raw)
{
	bool keep = hold_watch(tenant) && flush_keep(&tenant->pool->flush, piece.run, raw);
	struct piece part;

	while (piece_next(&piece, keep ? PAGE_IO : PAGE_IO | PAGE_HUGE, &part)) {
		if (unlikely(*part.flags & PAGE_IO)) {
			if (!end_io(tenant, part))
				continue;
		} else if (!keep && !(*part.flags & PAGE_HUGE) && !windows_overlap(tenant, part.run)) {
			run_punch(part.run);
			let_go(tenant, part);
		}
		runs_put(&part.area->runs, part.run.first, part.run.n);
	}
}

/* The pages are kept from reuse while the lock is dropped for the punch. */
static void release_run(struct xpfo_tenant *tenant, struct area *area, size_t first, size_t n)
{
	runs_take(&area->runs, first, n);
	tenant_unlock(tenant);
	run_punch((struct frame_run){area->extent, first, n});
	tenant_relock(tenant);
	let_go(tenant, area_piece(area, first, n));
	runs_put(&area->runs, first, n);
}

/* Returns the cached pages of one block to the system, and says how many. */
static size_t release_block(struct xpfo_tenant *tenant, struct area *area, size_t first, size_t quota)
{
	size_t end = min(first + BLOCK_PAGES, area->reach), released = 0;

	if (area->flags[first] & PAGE_HUGE) {
		struct piece block = area_piece(area, first, BLOCK_PAGES);

		if (quota < BLOCK_PAGES || piece_count(block, PAGE_OWNED))
			return 0;
		huge_split(tenant, block);
	}
	/* A block that has nothing left to protect may become huge again. */
	if (!piece_count(area_piece(area, first, end - first), PAGE_RAW))
		protect_forget(tenant, area_piece(area, first, end - first));
	/* By index, as the flags may move whenever the lock is dropped. */
	for (size_t at = first, n; at < end; at += n) {
		const uint16_t mask = PAGE_HELD | PAGE_OWNED | PAGE_IO, state = area->flags[at] & mask;

		n = flags_run(area->flags + at, end - at, mask);
		if (state == (PAGE_HELD | PAGE_IO) && end_io(tenant, area_piece(area, at, n))) {
			runs_put(&area->runs, at, n);
		} else if (state == PAGE_HELD && !windows_overlap(tenant, (struct frame_run){area->extent, at, n})) {
			release_run(tenant, area, at, n);
			released += n;
		}
	}
	return released;
}

void hold_release(struct xpfo_tenant *tenant, size_t quota)
{
	quota = min(quota, tenant->memory.cached);
	for (struct area *done = NULL, *area; quota && done != tenant->memory.areas; done = area) {
		for (area = tenant->memory.areas; area->next != done;)
			area = area->next;
		for (size_t end = round_up(area->reach, BLOCK_PAGES); end && quota; end -= BLOCK_PAGES)
			quota -= min(quota, release_block(tenant, area, end - BLOCK_PAGES, quota));
		area_shrink(tenant, area);
	}
}

void hold_age(struct xpfo_tenant *tenant)
{
	size_t unneeded = tenant->memory.cached_low;

	if (tenant->memory.unswept) {
		tenant->memory.unswept = unneeded < tenant->memory.cached;
		if (unneeded << page_shift > KEPT_BYTES)
			hold_release(tenant, unneeded);
	}
	tenant->memory.cached_low = tenant->memory.cached;
}
