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

static size_t first_fit(size_t n)
{
	size_t first = 0;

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

static void try_seed(long seed)
{
	struct runs runs = {0};

	srand48(seed);
	for (size_t i = 0; i < UNITS; i++)
		taken[i] = false;

	size_t longest = (size_t)2 << below(9), reach = 1 + below(UNITS);

	for (int step = 0; step < 300; step++) {
		size_t n = 1 + below(longest), at = below(reach), fit = first_fit(n);

		CHECK(runs_find(&runs, n) == fit, "seed %ld, step %d", seed, step);
		CHECK(runs_all_free(&runs, at, n) == (alike(at, n, false) == n), "seed %ld, step %d", seed, step);
		if (below(3) == 0 && fit + n <= UNITS)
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
