/* SPDX-License-Identifier: MIT */
/* From any address to its frame and owner, with no lock, over all pools. */
#pragma once

#include "frame/frames.h"
#include "util/ranges.h"

MUST_USE int directory_add(struct segment *segment);

/* Closes the segment's file, and keeps its addresses as a bare reservation. Returns after a grace period. */
void directory_bury(struct segment *segment, uint64_t deadline);

struct reservations {
	size_t count, bytes;
	uint64_t first_deadline;
};

struct reservations directory_reservations(void);

/* Gives up a bare reservation that has this deadline, if there still is one. */
void directory_unreserve(uint64_t deadline);

/* In a child: the parent's segments become bare reservations with this deadline. kept is a part that it does have. */
void directory_forget(struct range kept, uint64_t deadline);

/* Tells a leak checker about the pointers in every pool, as it cannot read closed memory. */
void directory_show_pointers(void);

struct location {
	struct segment *segment;   /* NULL in a bare reservation */
	struct extent *extent;     /* NULL in a guard, or a slot that is not in use */
	size_t page;               /* in the extent */
	struct xpfo_tenant *owner; /* a tenant, OWNER_HOST, or something else that is not a tenant */
	char *host;                /* the same byte in the host view */
	bool in_host_view;
};

/*
 * False if addr is in no pool and no grave. Call it in a grace section, once the process has claimed the library; the
 * pointers last until the section ends. Async-signal-safe.
 */
bool directory_find(const void *addr, struct location *out);

/* The same from anywhere, for a caller that follows none of the pointers. */
bool directory_peek(const void *addr, struct location *out);
