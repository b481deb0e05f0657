/* SPDX-License-Identifier: MIT */
/* Frames that the host owns, or a tenant owns away from home. These calls take frames->lock. */
#pragma once

#include "frame/frames.h"

/* n zeroed frames for the host, open in the host view. The caller has charged them. */
MUST_USE int loose_alloc(struct frames *frames, size_t n, struct frame_run *out);

/*
 * Moves n frames, from an address in the host view, from the host to owner; -EINVAL unless the host owns them all.
 * They still count as out, so loose_assign() can always undo this.
 */
MUST_USE int loose_claim(struct frames *frames, const void *host, size_t n, struct xpfo_tenant *owner,
                         struct frame_run *out);

/* Whether the host owns the frames just before and just after these. */
bool loose_is_amid_host(struct frame_run run);

/* Gives an extent its table, so that loose_assign() cannot fail. */
MUST_USE int loose_prepare(struct extent *extent);

/* Records a new owner: the host, a tenant, OWNER_HOME or OWNER_STUCK. */
void loose_assign(struct frame_run run, struct xpfo_tenant *owner);

/* Who had the frames last, which decides how soon their addresses may be reused. */
enum loose_source {
	FROM_HOST,
	FROM_TENANT,
	FROM_DESTROYED_TENANT,
};

/* Wipes and frees frames that no tenant view has open. Only those of a host extent may be open in the host view. */
void loose_free(struct frame_run run, enum loose_source source, bool open);

/* Makes the OWNER_GONE frames of a tenant's extent OWNER_RETURNED, if their time has come. */
void loose_return_due(struct extent *extent);

/* Finds the lowest run of OWNER_RETURNED frames. They stay so until they are assigned. */
bool loose_find_returned(struct extent *extent, struct frame_run *out);

/* Frees the OWNER_STUCK frames whose huge page is no longer in use. */
void loose_retry_stuck(struct frames *frames);

/* Returns what stray accesses have brought into the frames that neither the host nor a live tenant has. */
void loose_punch_free(struct frames *frames);
