/* SPDX-License-Identifier: MIT */
/* Gifts: frames that a tenant owns outside its areas. The caller holds the tenant's lock. */
#pragma once

#include "pages/area.h"

MUST_USE int gift_free(struct xpfo_tenant *tenant, struct piece piece);

/* The tenant is closed for good. */
void gifts_free_all(struct xpfo_tenant *tenant);
