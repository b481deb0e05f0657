/* SPDX-License-Identifier: MIT */
/* Write-protection. */
#pragma once

#include "pages/area.h"

/* The caller holds the tenant's lock. */
MUST_USE int protect_piece(struct xpfo_tenant *tenant, struct piece piece, bool protect);

/* Lifts all protection and registration from pages that are closed, or that the tenant has freed. */
void protect_forget(struct xpfo_tenant *tenant, struct piece piece);
