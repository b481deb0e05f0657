/* SPDX-License-Identifier: MIT */
/* Counted windows on a tenant's frames in the host view. */
#pragma once

#include "tenant/area.h"

/* Called with the tenant's lock. A long copy counts as a window. */
bool windows_overlap(const struct xpfo_tenant *tenant, struct frame_run run);

/* -EBUSY if any does. */
MUST_USE int windows_check_clear(const struct xpfo_tenant *tenant, struct frame_run run);

/* Unmaps all but the calling thread's first count kmaps. */
void windows_unwind(unsigned count);

/* The handle is being freed. */
void windows_free(struct xpfo_tenant *tenant);
