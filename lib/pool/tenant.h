/* SPDX-License-Identifier: MIT */
/* A tenant's life. */
#pragma once

#include "tenant/tenant.h"

/* Frees all that a tenant owns, once gate_shut() has succeeded. */
void tenant_dismantle(struct xpfo_tenant *tenant);

/* Its last reference has been dropped. */
void tenant_free_records(struct xpfo_tenant *tenant);
