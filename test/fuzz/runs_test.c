/* SPDX-License-Identifier: MIT */
/* Holds lib/util/runs.c against an array of flags, over seeded random steps. */
#include "util/runs.h"

#include "check.h"

#define UNITS 3000

static bool taken[UNITS];

static size_t below(size_t limit)
{
	return lrand48() % limit;
}

/* How many units from first on, up to most, are in that state. */
static size_t alike(size_t first, size_t most, bool state)
{
	size_t n = 0;

	while (n < most && (first + n < UNITS && taken[first + n]) == state)
		n++;
	return n;
}

static size_t first_fit(size_t first, size_t n)
{
	for (size_t found; (found = alike(first, n, false)) < n;)
		first += found + 1;
	return first;
}

static void change(struct runs *runs, size_t first, size_t n, bool take)
{
	if (take) {
		CHECK(!runs_reserve(runs, first + n), "no memory");
		runs_take(runs, first, n);
	} else {
		runs_put(runs, first, n);
	}
	for (size_t i = 0; i < n; i++)
		taken[first + i] = take;
}

/* Frees every unit from end on, so that the room for them can go. */
static void shrink(struct runs *runs, size_t end)
{
	for (size_t at = end, n; at < UNITS; at += n) {
		n = alike(at, UNITS - at, taken[at]);
		if (taken[at])
			change(runs, at, n, false);
	}
	runs_shrink(runs, end);
	CHECK(runs->words <= 1 || runs->words * 64 < 4 * end, "%zu words are kept for %zu units", runs->words, end);
}

static void try_seed(long seed)
{
	struct runs runs = {0};

	srand48(seed);
	for (size_t i = 0; i < UNITS; i++)
		taken[i] = false;

	size_t longest = (size_t)2 << below(9), reach = 1 + below(UNITS);

	for (int step = 0; step < 300; step++) {
		size_t n = 1 + below(longest), at = below(reach), fit = first_fit(0, n);

		CHECK(runs_find(&runs, n) == fit, "seed %ld, step %d", seed, step);
		CHECK(runs_find_from(&runs, at, n) == first_fit(at, n), "seed %ld, step %d", seed, step);
		CHECK(runs_all_free(&runs, at, n) == (alike(at, n, false) == n), "seed %ld, step %d", seed, step);
		if (below(60) == 0)
			shrink(&runs, at >> below(6));
		else if (below(3) == 0 && fit + n <= UNITS)
			change(&runs, fit, n, true);
		else
			change(&runs, at, alike(at, min(n, UNITS - at), taken[at]), !taken[at]);
	}
	runs_destroy(&runs);
}

int main(void)
{
	for (long seed = 1; seed <= 100; seed++)
		try_seed(seed);
}
