/* SPDX-License-Identifier: MIT */
/* Making room under the pool's cap. */
#pragma once

#include "tenant/tenant.h"

/* Makes tenants return all that they can until n pages fit under the pool's cap, or else fails. Called with no lock. */
MUST_USE bool hold_reclaim(struct xpfo_pool *pool, size_t n);
