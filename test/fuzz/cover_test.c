/* SPDX-License-Identifier: MIT */
/* Holds lib/util/cover.c against a count for each byte, over seeded random steps. */
#include "util/cover.h"

#include "check.h"

#define BYTES 100
#define MOST_RANGES 24

/* The ranges lie in this array, and each byte says how many are over it. */
static char depth[BYTES];

static void count(struct range range, int step)
{
	for (size_t i = 0; i < range.len; i++)
		range.start[i] = (char)(range.start[i] + step);
}

static void compare(const struct cover *cover, long seed)
{
	for (size_t at = 0; at < BYTES; at++) {
		size_t len = 1 + lrand48() % (BYTES - at), alike = 0;
		bool covered;

		while (alike < len && !depth[at + alike] == !depth[at])
			alike++;
		CHECK(cover_run(cover, (struct range){depth + at, len}, &covered) == alike, "seed %ld", seed);
		CHECK(covered == (depth[at] > 0), "seed %ld", seed);
	}
}

static void try_seed(long seed)
{
	struct cover cover = {0};
	struct range bag[MOST_RANGES];
	size_t n = 0;

	srand48(seed);
	for (int step = 0; step < 200 || n; step++) {
		if (step < 200 && n < MOST_RANGES && (!n || lrand48() % 2)) {
			size_t at = lrand48() % BYTES, len = 1 + lrand48() % seed;

			bag[n] = (struct range){depth + at, min(len, BYTES - at)};
			CHECK(!cover_add(&cover, bag[n]), "no memory");
			count(bag[n++], 1);
		} else {
			size_t i = lrand48() % n;

			cover_remove(&cover, bag[i]);
			count(bag[i], -1);
			bag[i] = bag[--n];
		}
		compare(&cover, seed);
		CHECK(n || !cover.edges, "seed %ld: edges outlive their ranges", seed);
	}
	cover_destroy(&cover);
}

int main(void)
{
	for (long seed = 1; seed <= 50; seed++)
		try_seed(seed);
}
