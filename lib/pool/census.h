/* SPDX-License-Identifier: MIT */
/* A pool's list of tenants. */
#pragma once

#include "tenant/tenant.h"

void pool_add(struct xpfo_pool *pool, struct xpfo_tenant *tenant);
void pool_remove(struct xpfo_pool *pool, struct xpfo_tenant *tenant);
