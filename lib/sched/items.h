/* SPDX-License-Identifier: MIT */
/* A first-in, first-out list of calls to make, kept in chunks so that few of them allocate. */
#pragma once

#include "util/error.h"
#include "util/memory.h"

struct item {
	void (*fn)(void *arg, int error);
	void *arg;
};

struct item_chunk {
	struct item_chunk *next;
	unsigned begin, end; /* begin < end */
	struct item items[16];
};

/* Empty when zeroed. */
struct items {
	struct item_chunk *first, *last;
};

static inline MUST_USE int items_push(struct items *items, struct item item)
{
	struct item_chunk *chunk = items->last;

	if (!chunk || chunk->end == ARRAY_LEN(chunk->items)) {
		chunk = own_malloc(sizeof(*chunk));
		if (!chunk)
			return fail_no_memory();
		chunk->next = NULL;
		chunk->begin = chunk->end = 0;
		*(items->last ? &items->last->next : &items->first) = chunk;
		items->last = chunk;
	}
	chunk->items[chunk->end++] = item;
	return 0;
}

/* There must be one. */
static inline struct item items_pop(struct items *items)
{
	struct item_chunk *chunk = items->first;
	struct item item = chunk->items[chunk->begin++];

	if (chunk->begin == chunk->end) {
		items->first = chunk->next;
		if (!items->first)
			items->last = NULL;
		own_free(chunk);
	}
	return item;
}

static inline void items_prepend(struct items *items, struct items earlier)
{
	if (!earlier.first)
		return;
	earlier.last->next = items->first;
	items->first = earlier.first;
	if (!items->last)
		items->last = earlier.last;
}
