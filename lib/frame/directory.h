/* SPDX-License-Identifier: MIT */
/* From any address to its frame and owner, with no lock, over all pools. */
#pragma once

#include "frame/frames.h"

MUST_USE int directory_add(struct segment *segment);

/* Returns after a grace period. */
void directory_remove(struct segment *segment);

/* In a child of fork. */
void directory_forget(void);

/* Tells a leak checker about the pointers in every pool, as it cannot read closed memory. */
void directory_show_pointers(void);

struct location {
	struct segment *segment;
	struct extent *extent;     /* NULL in a slot that is not in use */
	size_t page;               /* in the extent */
	struct xpfo_tenant *owner; /* a tenant, OWNER_HOST, or something else that is not a tenant */
	char *host;                /* the same byte in the host view */
	bool in_host_view;
};

/* False if addr is in no pool. Call it in a grace section; the pointers last until that ends. Async-signal-safe. */
bool directory_find(const void *addr, struct location *out);
