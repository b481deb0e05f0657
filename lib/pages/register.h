/* SPDX-License-Identifier: MIT */
/*
 * Registering pages with the pool's userfaultfd. That lets them be write-protected, and makes each fault map one page
 * only; but it splits mappings and rules out huge pages. The caller holds the tenant's lock.
 */
#pragma once

#include "pages/area.h"

/* Leaves out pages that have a flag in skip. */
MUST_USE int register_piece(struct xpfo_tenant *tenant, struct piece piece, uint16_t skip);

/* Also lifts any write-protection that userfaultfd gave the pages, but leaves their PAGE_PROTECTED to the caller. */
void register_forget(struct xpfo_tenant *tenant, struct piece piece);
