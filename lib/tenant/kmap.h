/* SPDX-License-Identifier: MIT */
/* Counted windows on a tenant's frames in the host view. */
#pragma once

#include "tenant/area.h"

/* These two are called with the tenant's lock, and count a long copy as a window. The second gives -EBUSY for the
 * first's true. */
bool windows_overlap(const struct xpfo_tenant *tenant, struct frame_run run);
MUST_USE int windows_check_clear(const struct xpfo_tenant *tenant, struct frame_run run);

/* Unmaps all but the calling thread's first count kmaps. */
void windows_unwind(unsigned count);

/* The handle is being freed. */
void windows_free(struct xpfo_tenant *tenant);
