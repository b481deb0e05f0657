/* SPDX-License-Identifier: MIT */
/* Which of a tenant's pages have a window open on them in the host view. */
#pragma once

#include "pages/area.h"

struct window {
	struct window *next;
	atomic_uint count;
	/* These change only while count is 0. */
	_Atomic(char *) addr;
	atomic_size_t len;
	struct frame_run run;
};

/* How many bytes from addr on the window covers. */
size_t window_covers(const struct window *window, const char *addr);

/* How many of the len bytes from addr on no window covers. */
size_t windows_gap(const struct xpfo_tenant *tenant, const char *addr, size_t len);

/* Called with the tenant's lock. A long copy counts as a window. */
bool windows_overlap(const struct xpfo_tenant *tenant, struct frame_run run);

/* -EBUSY if any does. */
MUST_USE int windows_check_clear(const struct xpfo_tenant *tenant, struct frame_run run);

/* The handle is being freed. */
void windows_free(struct xpfo_tenant *tenant);
