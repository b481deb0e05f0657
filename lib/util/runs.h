/* SPDX-License-Identifier: MIT */
/*
 * First fit over units numbered from 0, in logarithmic time: a bitmap under a tree that knows the longest free run in
 * each half. Taking the lowest fit keeps what is in use dense. All zeros is the empty state, and every unit past the
 * bitmap is free, so the caller checks its own upper bound.
 */
#pragma once

#include "util/base.h"

/* Run lengths are 32 bits wide. */
#define RUNS_MAX ((size_t)1 << 31)

struct runs {
	uint64_t *taken; /* a bit per unit, followed by the tree */
	size_t words;    /* 0 or a power of two */
};

/* The start of the lowest n free units in a row. */
size_t runs_find(const struct runs *runs, size_t n);

/* The same, from unit from on. */
size_t runs_find_from(const struct runs *runs, size_t from, size_t n);

bool runs_all_free(const struct runs *runs, size_t first, size_t n);

/* Makes room to take any unit below end, which is at most RUNS_MAX. */
MUST_USE int runs_reserve(struct runs *runs, size_t end);

/* Gives back the room above end, where no unit is taken. */
void runs_shrink(struct runs *runs, size_t end);

void runs_take(struct runs *runs, size_t first, size_t n);
void runs_put(struct runs *runs, size_t first, size_t n);
void runs_destroy(struct runs *runs);
