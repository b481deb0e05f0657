/* SPDX-License-Identifier: MIT */
/* Growing and shrinking a tenant's areas. */
#include "pages/reach.h"

#include "frame/loose.h"
#include "os/tools.h"
#include "pages/protect.h"
#include "pages/view.h"
#include "util/memory.h"

/* Each area costs a system call per switch, so a new one is this many times all the others together. */
#define AREA_GROWTH 3

static int make_room(struct area *area, size_t pages)
{
	if (pages <= area->room)
		return 0;

	size_t room = max(pages, 2 * (size_t)area->room);
	int err = runs_reserve(&area->runs, room);
	uint16_t *flags = err ? NULL : own_resize(area->flags, room, sizeof(*flags));

	if (!flags)
		return fail_no_memory();
	memset(flags + area->room, 0, (room - area->room) * sizeof(*flags));
	area->flags = flags;
	area->room = room;
	return 0;
}

static void free_records(struct area *area)
{
	runs_destroy(&area->runs);
	own_free(area->flags);
	own_free(area);
}

int area_add(struct xpfo_tenant *tenant, size_t pages, struct area **out)
{
	struct area **end = &tenant->memory.areas, *area = own_calloc(1, sizeof(*area));
	size_t slots = 0, needed = slots_for(pages);

	if (!area)
		return fail_no_memory();
	for (; *end; end = &(*end)->next)
		slots += (*end)->extent->slots;

	size_t useful = slots_for(min(tenant->memory.max_bytes >> page_shift, RUNS_MAX / 2));
	size_t wanted = max(needed, min(AREA_GROWTH * slots, useful));
	int err = make_room(area, 8);

	if (err || (err = extent_create(&tenant->pool->frames, tenant, needed, wanted, tenant->node, &area->extent))) {
		free_records(area);
		return err;
	}
	area->base = run_view((struct frame_run){area->extent, 0, 0});
	*end = area;
	if (out)
		*out = area;
	return 0;
}

/* Some slack saves a system call per allocation, and untouched pages add next to nothing to a switch. */
static size_t reach_for(const struct area *area, size_t end)
{
	return min(end + end / 8 + min(end - 1, 15), extent_pages(area->extent));
}

int area_extend(struct xpfo_tenant *tenant, struct area *area, size_t end)
{
	if (end <= area->reach)
		return 0;

	size_t reach = reach_for(area, end);
	int err = make_room(area, reach);

	if (err)
		return err;

	struct piece more = area_piece(area, area->reach, reach - area->reach);

	if (tenant->view.apart)
		os_set_apart(run_view(more.run), run_len(more.run), true);
	if (!(err = view_add(tenant, more)))
		area->reach = reach;
	else if (tenant->view.apart)
		os_set_apart(run_view(more.run), run_len(more.run), false);
	return err;
}

void area_shrink(struct xpfo_tenant *tenant, struct area *area)
{
	size_t top = area->reach;

	while (top && !area->flags[top - 1])
		top--;

	/* Empty page tables are walked at each switch too, but less than a block's worth is not worth a call. */
	size_t reach = top ? reach_for(area, top) : 0;

	if (reach + BLOCK_PAGES > area->reach)
		return;

	struct piece rest = area_piece(area, reach, area->reach - reach);

	if (view_remove(tenant, rest))
		return;
	piece_disown(tenant, rest);
	area->reach = reach;
}

void area_collect_returns(struct xpfo_tenant *tenant, struct area *area)
{
	struct frame_run run;

	loose_return_due(area->extent);
	while (load_relaxed(&area->extent->has_returns) && loose_find_returned(area->extent, &run)) {
		struct piece piece = area_piece(area, run.first, run.n);

		piece_change(piece, PAGE_AWAY, 0);
		if (view_add(tenant, piece)) {
			piece_change(piece, 0, PAGE_AWAY);
			return;
		}
		loose_assign(run, OWNER_HOME);
		runs_put(&area->runs, run.first, run.n);
		area->away -= run.n;
		tenant->view.apart_stale = tenant->view.apart;
	}
}

void piece_disown(struct xpfo_tenant *tenant, struct piece piece)
{
	protect_forget(tenant, piece);
	if (tenant->flags & XPFO_TENANT_LOCK)
		os_unlock(run_host(piece.run), run_len(piece.run));
	if (tenant->view.apart)
		os_set_apart(run_view(piece.run), run_len(piece.run), false);
	tools_unpoison(run_view(piece.run), run_len(piece.run));
	piece_change(piece, ALL_FLAGS, 0);
}

static void area_free(struct xpfo_tenant *tenant, struct area *area)
{
	struct piece part;

	for (struct piece rest = area_piece(area, 0, area->reach); piece_next(&rest, PAGE_AWAY, &part);) {
		if (*part.flags & PAGE_AWAY)
			continue;
		piece_disown(tenant, part);
		flush_settle(&tenant->pool->flush, run_host(part.run), run_len(part.run));
		/* Otherwise the extent goes now, and is punched whole. */
		if (area->away)
			run_punch(part.run);
	}
	extent_abandon(area->extent);
	free_records(area);
}

void areas_free_all(struct xpfo_tenant *tenant)
{
	while (tenant->memory.areas) {
		struct area *area = tenant->memory.areas;

		tenant->memory.areas = area->next;
		area_free(tenant, area);
	}
}
