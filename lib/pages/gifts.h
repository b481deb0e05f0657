/* SPDX-License-Identifier: MIT */
/* Gifts: frames that a tenant owns outside its areas. The caller holds the tenant's lock. */
#pragma once

#include "pages/area.h"

static inline struct range range_of(struct piece piece)
{
	return (struct range){run_view(piece.run), run_len(piece.run)};
}

/* Comes before pages leave the tenant's view. A gift is cut in two only if some of it stays on both sides. */
MUST_USE int allow_gap(struct xpfo_tenant *tenant, struct piece piece);

MUST_USE int gift_free(struct xpfo_tenant *tenant, struct piece piece);

/* The tenant is closed for good. */
void gifts_free_all(struct xpfo_tenant *tenant);
