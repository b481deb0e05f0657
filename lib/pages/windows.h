/* SPDX-License-Identifier: MIT */
/*
 * The windows that are open on a tenant's pages in the host view. Unless a call says otherwise, the caller holds the
 * tenant's lock.
 */
#pragma once

#include "pages/area.h"

struct window {
	_Atomic(struct window *) next;
	atomic_uint count;  /* of kmaps; 0 while it is being opened or closed */
	struct range range; /* in the tenant view */
	struct frame_run run;
};

/* The window on just this range, or NULL. A grace section will do instead of the lock, but may then miss one. */
struct window *window_find(const struct xpfo_tenant *tenant, struct range range);

/* Records a window with a count of 0. */
MUST_USE int window_add(struct xpfo_tenant *tenant, struct frame_run run, struct window **out);

/* Forgets a window whose count is 0, and closes what no other covers. */
void window_remove(struct xpfo_tenant *tenant, struct window *window);

/* A long copy counts as a window. */
bool windows_overlap(const struct xpfo_tenant *tenant, struct frame_run run);

/* -EBUSY if any does. */
MUST_USE int windows_check_clear(const struct xpfo_tenant *tenant, struct frame_run run);

/* None is open. */
void windows_free(struct xpfo_tenant *tenant);
