/* SPDX-License-Identifier: MIT */
/* Holds lib/util/ranges.c against an array of flags, over seeded random steps. */
#include "util/ranges.h"

#include <string.h>

#include "check.h"

#define BYTES 200

/* The set holds the addresses of the bytes that are 1. The last is always 0. */
static char member[BYTES + 1];

static size_t run_from(size_t at)
{
	size_t end = at;

	while (end < BYTES && member[end] == member[at])
		end++;
	return end - at;
}

static void compare(const struct ranges *set, long seed)
{
	size_t count = 0;

	for (size_t at = 0, len; at < BYTES; at += len) {
		const struct range *range = NULL;

		len = run_from(at);
		if (member[at]) {
			CHECK(count < set->count, "seed %ld", seed);
			range = &set->at[count++];
			CHECK(range->start == member + at && range->len == len, "seed %ld", seed);
		}
		for (size_t i = 0; i < len; i++)
			CHECK(ranges_find(set, member + at + i) == range, "seed %ld", seed);
	}
	CHECK(count == set->count && !ranges_find(set, member + BYTES), "seed %ld", seed);
}

int main(void)
{
	for (long seed = 1; seed <= 50; seed++) {
		struct ranges set = {0};

		srand48(seed);
		memset(member, 0, sizeof(member));
		for (int step = 0; step < 200; step++) {
			size_t at = lrand48() % BYTES;
			struct range range = {member + at, min(1 + lrand48() % seed, run_from(at))};

			CHECK(!ranges_reserve(&set), "no memory");
			(member[at] ? ranges_remove : ranges_add)(&set, range);
			memset(range.start, !member[at], range.len);
			compare(&set, seed);
		}
		ranges_destroy(&set);
	}
}
