/* SPDX-License-Identifier: MIT */
/*
 * Opening and closing the tenant view.
 *
 * Closing must not fail, and fails only if it has to split a mapping. An open range is whole mappings unless it has
 * merged with another tenant's, which takes loose frames and XPFO_ISOLATE_CLOSED_ONLY; spares are reserved for that.
 */
#include "tenant/view.h"

#include "os/spare.h"
#include "os/thread.h"
#include "tenant/gate.h"

static bool is_open(const struct xpfo_tenant *tenant)
{
	return load_relaxed(&tenant->open);
}

/* Whether the piece may touch another tenant's frames. */
static bool has_seams(struct piece piece)
{
	return !piece.area || piece.area->away;
}

/* Comes before each change that can add a range which may touch another tenant's. */
static int reserve_spare(struct xpfo_tenant *tenant)
{
	if (isolation != XPFO_ISOLATE_CLOSED_ONLY)
		return 0;

	size_t ranges = tenant->gifts.count + 1;

	for (const struct area *area = tenant->areas; area; area = area->next)
		ranges += area->away + 1;

	int err = tenant->spares < ranges ? os_spares_reserve(1) : 0;

	tenant->spares += !err && tenant->spares < ranges;
	return err;
}

/* Cuts from *rest the next pages that open with one call, skipping the gaps. */
static bool next_part(const struct xpfo_tenant *tenant, struct piece *rest, struct piece *part)
{
	uint16_t mask =
		(rest->area && rest->area->away ? PAGE_AWAY : 0) | (tenant->soft_protected ? PAGE_PROTECTED : 0);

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
	return tenant->soft_protected && *part.flags & PAGE_PROTECTED ? OS_READ_ONLY : OS_OPEN;
}

static int open_piece(struct xpfo_tenant *tenant, struct piece piece)
{
	struct piece part;
	int err = 0;

	while (!err && next_part(tenant, &piece, &part))
		if (!has_seams(part) || !(err = reserve_spare(tenant)))
			err = os_protect(run_view(part.run), run_len(part.run), access_of(tenant, part), tenant->key);
	return err;
}

static void close_piece(struct xpfo_tenant *tenant, struct piece piece)
{
	struct piece part = piece;

	if (piece.area && piece.area->away) {
		while (piece_next(&piece, PAGE_AWAY, &part))
			if (!(*part.flags & PAGE_AWAY))
				os_protect_surely(run_view(part.run), run_len(part.run), OS_CLOSED, tenant->key);
	} else if (piece.run.n) {
		os_protect_surely(run_view(piece.run), run_len(piece.run), OS_CLOSED, tenant->key);
	}
}

static void close_view(struct xpfo_tenant *tenant)
{
	store_relaxed(&tenant->open, false);
	for (struct area *area = tenant->areas; area; area = area->next)
		close_piece(tenant, area_piece(area, 0, area->reach));
	for (size_t i = 0; i < tenant->gifts.count; i++)
		os_protect_surely(tenant->gifts.at[i].start, tenant->gifts.at[i].len, OS_CLOSED, tenant->key);
	if (tenant->spares)
		os_spares_release(tenant->spares);
	tenant->spares = 0;
}

static int open_view(struct xpfo_tenant *tenant)
{
	int err = 0;

	for (struct area *area = tenant->areas; area && !err; area = area->next)
		err = open_piece(tenant, area_piece(area, 0, area->reach));
	for (size_t i = 0; i < tenant->gifts.count && !err; i++)
		err = open_piece(tenant, piece_of_gift(tenant->gifts.at[i]));
	if (unlikely(err)) {
		close_view(tenant);
		return err;
	}
	store_relaxed(&tenant->events.opens, load_relaxed(&tenant->events.opens) + 1);
	/* Pairs with the acquire in view_enter(): a thread that skips the lock must find the mappings changed. */
	store_release(&tenant->open, true);
	return 0;
}

/*
 * A thread that switches in a loop holds the lock nearly all the time, and a mutex is not fair. Without this the keeper
 * would never get to give a large tenant its huge pages.
 */
static void let_others_lock(const struct xpfo_tenant *tenant)
{
	uint64_t until = os_deadline(200 * NS_PER_US);

	for (unsigned turns = 0; load_relaxed(&tenant->knocking) && !is_open(tenant) && os_now() < until;)
		os_relax(&turns);
}

int view_enter(struct xpfo_tenant *tenant)
{
	bool keyed = tenant->key != OS_NO_KEY;

	if (keyed && likely(load_acquire(&tenant->open)))
		return 0;
	if (unlikely(load_relaxed(&tenant->knocking)))
		let_others_lock(tenant);
	pthread_mutex_lock(&tenant->lock);

	int err = is_open(tenant) ? 0 : open_view(tenant);

	tenant->entered += !err && !keyed;
	tenant_unlock(tenant);
	return err;
}

void view_leave(struct xpfo_tenant *tenant)
{
	/* No thread outside has rights to the key, so the view is as good as closed. */
	if (tenant->key != OS_NO_KEY)
		return;
	pthread_mutex_lock(&tenant->lock);
	if (!--tenant->entered)
		close_view(tenant);
	tenant_unlock(tenant);
}

void view_evict(struct xpfo_tenant *tenant)
{
	pthread_mutex_lock(&tenant->lock);
	if (is_open(tenant))
		close_view(tenant);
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
	int err = is_open(tenant) ? os_protect(run_view(piece.run), run_len(piece.run), access, tenant->key) : 0;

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
		os_protect_surely(run_view(part.run), run_len(part.run), access_of(tenant, part), tenant->key);
}

void view_set_apart(struct xpfo_tenant *tenant, bool apart)
{
	bool complete = true;

	for (struct area *area = tenant->areas; area; area = area->next)
		if (area->reach)
			complete &= os_set_apart(area->base, (size_t)area->reach << page_shift, apart);
	for (size_t i = 0; i < tenant->gifts.count; i++)
		complete &= os_set_apart(tenant->gifts.at[i].start, tenant->gifts.at[i].len, apart);
	/* Half done counts as apart, so that it is finished or undone later. */
	tenant->apart = apart || !complete;
	tenant->apart_stale = !complete;
}
