/* SPDX-License-Identifier: MIT */
/* The items of a batch, grouped by tenant. */
#pragma once

#include <xpfo/xpfo.h>

#include "sched/items.h"
#include "util/list.h"

struct group {
	struct xpfo_tenant *tenant; /* a reference, so no other tenant can come to have this address */
	struct items items;
	struct list link; /* for the batch */
	struct group *next_in_bucket;
};

/* A hash table, empty when zeroed. */
struct groups {
	struct group **buckets;
	size_t size, count;
};

struct group *groups_find(const struct groups *groups, const struct xpfo_tenant *tenant);

/* Adds an empty group for a tenant that has none. */
MUST_USE int groups_add(struct groups *groups, struct xpfo_tenant *tenant, struct group **out);

/* Frees an empty group. */
void groups_remove(struct groups *groups, struct group *group);

/* The table must be empty. */
void groups_destroy(struct groups *groups);
