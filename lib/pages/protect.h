/* SPDX-License-Identifier: MIT */
/* Write-protection. */
#pragma once

#include "pages/area.h"

/* The caller holds the tenant's lock. */
MUST_USE int protect_piece(struct xpfo_tenant *tenant, struct piece piece, bool protect);

/* Unregisters the blocks around raw pages that were just freed, if nothing is left there to protect. */
void protect_tidy(struct xpfo_tenant *tenant, struct piece piece);
