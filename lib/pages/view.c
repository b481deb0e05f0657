/* SPDX-License-Identifier: MIT */
/*
 * Opening and closing the tenant view.
 *
 * Closing must not fail, and fails only if it has to split a mapping. An open range is whole mappings unless it has
 * merged with another tenant's, which takes loose frames and XPFO_ISOLATE_CLOSED_ONLY; spares are reserved for that.
 */
#include "pages/view.h"

#include "os/spare.h"
#include "os/thread.h"

/* In switches. A refault costs about as much as ten of them. */
#define SHED_GAP_MIN 64
#define SHED_GAP_MAX 16384

/* Generous figures for an open with no page mapped, and for each page; more than that is preemption. */
#define OPEN_NS 2000
#define PAGE_NS 100

void heat_pay(struct xpfo_tenant *tenant, uint64_t open_ns)
{
	uint64_t pages_ns = min(open_ns - min(open_ns, OPEN_NS), tenant_small_pages(tenant) * PAGE_NS);

	/* The close costs the same again. */
	tenant->view.paid_us = min(tenant->view.paid_us + 2 * pages_ns * SAMPLE_EVERY / NS_PER_US, UINT32_MAX);
}

static bool is_open(const struct xpfo_tenant *tenant)
{
	return load_relaxed(&tenant->view.open);
}

/* Whether the piece may touch another tenant's frames. */
static bool has_seams(struct piece piece)
{
	return !piece.area || piece.area->away;
}

/* Comes before each change that can add a range which may touch another tenant's. */
static int reserve_spare(struct xpfo_tenant *tenant)
{
	if (tenant->pool->opts.isolation != XPFO_ISOLATE_CLOSED_ONLY)
		return 0;

	size_t ranges = tenant->memory.gifts.count + 1;

	for (const struct area *area = tenant->memory.areas; area; area = area->next)
		ranges += area->away + 1;

	int err = tenant->view.spares < ranges ? os_spares_reserve(1) : 0;

	tenant->view.spares += !err && tenant->view.spares < ranges;
	return err;
}

/* Cuts from *rest the next pages that open with one call, skipping the gaps. */
static bool next_part(const struct xpfo_tenant *tenant, struct piece *rest, struct piece *part)
{
	uint16_t mask =
		(rest->area && rest->area->away ? PAGE_AWAY : 0) | (tenant->view.soft_protected ? PAGE_PROTECTED : 0);

	/* The usual tenant has neither, and its switch reads no flags. */
	if (likely(!mask)) {
		*part = *rest;
		rest->run.n = 0;
		return part->run.n;
	}
	while (piece_next(rest, mask, part))
		if (!(*part->flags & PAGE_AWAY))
			return true;
	return false;
}

static enum os_access access_of(const struct xpfo_tenant *tenant, struct piece part)
{
	return tenant->view.soft_protected && *part.flags & PAGE_PROTECTED ? OS_READ_ONLY : OS_OPEN;
}

static int open_piece(struct xpfo_tenant *tenant, struct piece piece)
{
	struct piece part;
	int err = 0;

	while (!err && next_part(tenant, &piece, &part))
		if (!has_seams(part) || !(err = reserve_spare(tenant)))
			err = os_protect(run_view(part.run), run_len(part.run), access_of(tenant, part),
			                 tenant->entry.key);
	return err;
}

static void close_piece(struct xpfo_tenant *tenant, struct piece piece)
{
	struct piece part = piece;

	if (piece.area && piece.area->away) {
		while (piece_next(&piece, PAGE_AWAY, &part))
			if (!(*part.flags & PAGE_AWAY))
				os_protect_surely(run_view(part.run), run_len(part.run), OS_CLOSED, tenant->entry.key);
	} else if (piece.run.n) {
		os_protect_surely(run_view(piece.run), run_len(piece.run), OS_CLOSED, tenant->entry.key);
	}
}

void view_close(struct xpfo_tenant *tenant)
{
	store_relaxed(&tenant->view.open, false);
	for (struct area *area = tenant->memory.areas; area; area = area->next)
		close_piece(tenant, area_piece(area, 0, area->reach));
	for (size_t i = 0; i < tenant->memory.gifts.count; i++)
		os_protect_surely(tenant->memory.gifts.at[i].start, tenant->memory.gifts.at[i].len, OS_CLOSED,
		                  tenant->entry.key);
	if (tenant->view.spares)
		os_spares_release(tenant->view.spares);
	tenant->view.spares = 0;
}

int view_open(struct xpfo_tenant *tenant)
{
	uint64_t start = heat_samples(tenant) ? os_now() : 0;
	int err = 0;

	for (struct area *area = tenant->memory.areas; area && !err; area = area->next)
		err = open_piece(tenant, area_piece(area, 0, area->reach));
	for (size_t i = 0; i < tenant->memory.gifts.count && !err; i++)
		err = open_piece(tenant, piece_of_gift(tenant->memory.gifts.at[i]));
	if (unlikely(err)) {
		view_close(tenant);
		return err;
	}
	if (start)
		heat_pay(tenant, os_now() - start);
	return 0;
}

void view_let_others_lock(const struct xpfo_tenant *tenant)
{
	uint64_t until = os_deadline(200 * NS_PER_US);

	for (unsigned turns = 0; load_relaxed(&tenant->knocking) && !is_open(tenant) && os_now() < until;)
		os_relax(&turns);
}

void view_evict(struct xpfo_tenant *tenant)
{
	pthread_mutex_lock(&tenant->lock);
	if (is_open(tenant))
		view_close(tenant);
	tenant_unlock(tenant);
}

int view_add(struct xpfo_tenant *tenant, struct piece piece)
{
	int err = is_open(tenant) ? open_piece(tenant, piece) : 0;

	if (err)
		view_undo_add(tenant, piece);
	return err;
}

void view_undo_add(struct xpfo_tenant *tenant, struct piece piece)
{
	if (is_open(tenant))
		close_piece(tenant, piece);
}

int view_change(struct xpfo_tenant *tenant, struct piece piece, enum os_access access)
{
	int err = is_open(tenant) ? os_protect(run_view(piece.run), run_len(piece.run), access, tenant->entry.key) : 0;

	if (err)
		view_undo_remove(tenant, piece);
	return err;
}

int view_remove(struct xpfo_tenant *tenant, struct piece piece)
{
	/* Another tenant may come to own the gap. */
	int err = is_open(tenant) ? reserve_spare(tenant) : 0;

	return err ? err : view_change(tenant, piece, OS_CLOSED);
}

void view_undo_remove(struct xpfo_tenant *tenant, struct piece piece)
{
	struct piece part;

	while (is_open(tenant) && next_part(tenant, &piece, &part))
		os_protect_surely(run_view(part.run), run_len(part.run), access_of(tenant, part), tenant->entry.key);
}

void view_set_apart(struct xpfo_tenant *tenant, bool apart)
{
	bool complete = true;

	for (struct area *area = tenant->memory.areas; area; area = area->next)
		if (area->reach)
			complete &= os_set_apart(area->base, (size_t)area->reach << page_shift, apart);
	for (size_t i = 0; i < tenant->memory.gifts.count; i++)
		complete &= os_set_apart(tenant->memory.gifts.at[i].start, tenant->memory.gifts.at[i].len, apart);
	/* Half done counts as apart, so that it is finished or undone later. */
	tenant->view.apart = apart || !complete;
	tenant->view.apart_stale = !complete;
}

void view_shed(struct xpfo_tenant *tenant, bool idle)
{
	uint64_t opens = load_relaxed(&tenant->events.opens), due = load_relaxed(&tenant->view.shed_at);
	struct piece part;

	if (is_open(tenant) || !((idle && tenant->memory.grown >= MANY_PAGES) ||
	                         (opens >= due && tenant_small_pages(tenant) >= MANY_PAGES)))
		return;
	tenant->memory.grown = 0;
	store_relaxed(&tenant->view.shed_at, opens + min(3 * opens + SHED_GAP_MIN, SHED_GAP_MAX));
	for (struct area *area = tenant->memory.areas; area; area = area->next) {
		/* A huge page would come back as small ones. */
		for (struct piece rest = area_piece(area, 0, area->reach);
		     piece_next(&rest, PAGE_HUGE | PAGE_AWAY, &part);)
			if (!(*part.flags & (PAGE_HUGE | PAGE_AWAY)) && part.run.n >= MANY_PAGES)
				os_unmap_pages(run_view(part.run), run_len(part.run));
	}
}
