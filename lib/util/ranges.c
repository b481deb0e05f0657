/* SPDX-License-Identifier: MIT */
/* A set of addresses, as sorted ranges. */
#include "util/ranges.h"

#include <string.h>

#include "util/error.h"
#include "util/memory.h"

/* How many ranges start at or below addr. */
static size_t rank(const struct ranges *set, const void *addr)
{
	size_t lo = 0, hi = set->count;

	while (lo < hi) {
		size_t mid = (lo + hi) / 2;

		if ((uintptr_t)set->at[mid].start <= (uintptr_t)addr)
			lo = mid + 1;
		else
			hi = mid;
	}
	return lo;
}

/* Puts n ranges in place of those from lo up to hi. */
static void splice(struct ranges *set, size_t lo, size_t hi, const struct range *with, size_t n)
{
	memmove(set->at + lo + n, set->at + hi, (set->count - hi) * sizeof(*with));
	memcpy(set->at + lo, with, n * sizeof(*with));
	set->count += n - (hi - lo);
}

const struct range *ranges_find(const struct ranges *set, const void *addr)
{
	size_t i = rank(set, addr);

	return i && offset_from(set->at[i - 1].start, addr) < set->at[i - 1].len ? &set->at[i - 1] : NULL;
}

int ranges_reserve(struct ranges *set)
{
	if (set->count < set->room)
		return 0;

	size_t room = max(4, 2 * (size_t)set->room);
	struct range *at = own_resize(set->at, room, sizeof(*at));

	if (!at)
		return fail_no_memory();
	set->at = at;
	set->room = room;
	return 0;
}

void ranges_add(struct ranges *set, struct range range)
{
	size_t lo = rank(set, range.start), hi = lo;

	if (hi < set->count && set->at[hi].start == range.start + range.len)
		range.len += set->at[hi++].len;
	if (lo && set->at[lo - 1].start + set->at[lo - 1].len == range.start) {
		lo--;
		range = (struct range){set->at[lo].start, set->at[lo].len + range.len};
	}
	splice(set, lo, hi, &range, 1);
}

void ranges_remove(struct ranges *set, struct range range)
{
	size_t i = rank(set, range.start) - 1, n = 0;
	size_t before = offset_from(set->at[i].start, range.start), after = set->at[i].len - before - range.len;
	struct range rest[2];

	if (before)
		rest[n++] = (struct range){set->at[i].start, before};
	if (after)
		rest[n++] = (struct range){range.start + range.len, after};
	splice(set, i, i + 1, rest, n);
}

void ranges_destroy(struct ranges *set)
{
	own_free(set->at);
	*set = (struct ranges){0};
}
