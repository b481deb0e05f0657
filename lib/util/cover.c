/* SPDX-License-Identifier: MIT */
/* Overlapping ranges, as the sorted addresses at which any of them starts or ends. */
#include "util/cover.h"

#include <string.h>

#include "util/error.h"
#include "util/memory.h"

struct edge {
	uintptr_t at;
	uint32_t depth; /* ranges over the addresses from here to the next edge */
	uint32_t users; /* ranges that start or end here */
};

/* How many edges lie at or below an address. */
static size_t rank(const struct cover *cover, uintptr_t at)
{
	size_t lo = 0, hi = cover->count;

	while (lo < hi) {
		size_t mid = (lo + hi) / 2;

		if (cover->edges[mid].at <= at)
			lo = mid + 1;
		else
			hi = mid;
	}
	return lo;
}

static size_t get_edge(struct cover *cover, uintptr_t at)
{
	size_t i = rank(cover, at);

	if (!i || cover->edges[i - 1].at != at) {
		memmove(cover->edges + i + 1, cover->edges + i, (cover->count++ - i) * sizeof(struct edge));
		cover->edges[i] = (struct edge){at, i ? cover->edges[i - 1].depth : 0, 0};
		i++;
	}
	cover->edges[i - 1].users++;
	return i - 1;
}

static void put_edge(struct cover *cover, size_t i)
{
	if (!--cover->edges[i].users)
		memmove(cover->edges + i, cover->edges + i + 1, (--cover->count - i) * sizeof(struct edge));
}

int cover_add(struct cover *cover, struct range range)
{
	if (cover->count + 2 > cover->room) {
		size_t room = 2 * (size_t)cover->room + 2;
		struct edge *edges = own_resize(cover->edges, room, sizeof(*edges));

		if (!edges)
			return fail_no_memory();
		cover->edges = edges;
		cover->room = room;
	}

	size_t first = get_edge(cover, (uintptr_t)range.start),
	       end = get_edge(cover, (uintptr_t)range.start + range.len);

	for (size_t i = first; i < end; i++)
		cover->edges[i].depth++;
	return 0;
}

void cover_remove(struct cover *cover, struct range range)
{
	size_t first = rank(cover, (uintptr_t)range.start) - 1,
	       end = rank(cover, (uintptr_t)range.start + range.len) - 1;

	for (size_t i = first; i < end; i++)
		cover->edges[i].depth--;
	put_edge(cover, end);
	put_edge(cover, first);
}

size_t cover_run(const struct cover *cover, struct range range, bool *covered)
{
	uintptr_t start = (uintptr_t)range.start;
	size_t i = rank(cover, start);

	*covered = i && cover->edges[i - 1].depth;
	while (i < cover->count && cover->edges[i].at - start < range.len && !cover->edges[i].depth != *covered)
		i++;
	return i < cover->count ? min(cover->edges[i].at - start, range.len) : range.len;
}

void cover_destroy(struct cover *cover)
{
	own_free(cover->edges);
	*cover = (struct cover){0};
}
