/* SPDX-License-Identifier: MIT */
/* Write-protection. */
#pragma once

#include "tenant/area.h"

/* The caller holds the tenant's lock. */
MUST_USE int protect_piece(struct xpfo_tenant *tenant, struct piece piece, bool protect);
