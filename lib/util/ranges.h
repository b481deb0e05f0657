/* SPDX-License-Identifier: MIT */
/* A set of addresses, as sorted ranges that neither overlap nor touch. All zeros is the empty set. */
#pragma once

#include "util/base.h"

struct range {
	char *start;
	size_t len;
};

struct ranges {
	struct range *at;
	uint32_t count, room;
};

/* The range that holds addr, or NULL. */
const struct range *ranges_find(const struct ranges *set, const void *addr);

/* Makes room for one add or remove, which then cannot fail. */
MUST_USE int ranges_reserve(struct ranges *set);

/* None of range is in the set. */
void ranges_add(struct ranges *set, struct range range);

/* All of range is in the set. */
void ranges_remove(struct ranges *set, struct range range);

void ranges_destroy(struct ranges *set);
