/* SPDX-License-Identifier: MIT */
/* Frames that a tenant owns outside its areas. */
#include "pages/gifts.h"

#include "frame/loose.h"
#include "os/mappings.h"
#include "pages/reach.h"
#include "pages/view.h"

int allow_gap(struct xpfo_tenant *tenant, struct piece piece)
{
	if (!piece.area && !piece_is_enclosed(tenant, piece, PAGE_RAW))
		return 0;

	int err = os_mappings_take();

	return err ? err : view_allow_cut(tenant);
}

/* The tenant view of the gift is closed. */
static void drop_gift(struct xpfo_tenant *tenant, struct piece piece, enum loose_source source)
{
	piece_disown(tenant, piece);
	flush_settle(&tenant->pool->flush, run_host(piece.run), run_len(piece.run));
	loose_free(piece.run, source, false);
}

int gift_free(struct xpfo_tenant *tenant, struct piece piece)
{
	int err = ranges_reserve(&tenant->memory.gifts);

	if (err || (err = allow_gap(tenant, piece)) || (err = view_remove(tenant, piece)))
		return err;
	ranges_remove(&tenant->memory.gifts, range_of(piece));
	drop_gift(tenant, piece, FROM_TENANT);
	return 0;
}

void gifts_free_all(struct xpfo_tenant *tenant)
{
	for (size_t i = 0; i < tenant->memory.gifts.count; i++)
		drop_gift(tenant, piece_of_gift(tenant->memory.gifts.at[i]), FROM_DESTROYED_TENANT);
	ranges_destroy(&tenant->memory.gifts);
}
