/* SPDX-License-Identifier: MIT */
/* First fit in logarithmic time. */
#include "util/runs.h"

#include <string.h>

#include "util/error.h"
#include "util/memory.h"

/* The free runs under a node: at its start, at its end, and the longest. Node i has children 2i and 2i + 1. */
struct node {
	uint32_t head, tail, best;
};

static struct node *tree_of(const struct runs *runs)
{
	return (struct node *)(runs->taken + runs->words);
}

static struct node leaf(uint64_t taken)
{
	if (!taken)
		return (struct node){64, 64, 64};

	struct node node = {__builtin_ctzll(taken), __builtin_clzll(taken), 0};

	for (uint64_t free = ~taken; free;) {
		free >>= __builtin_ctzll(free);

		unsigned len = __builtin_ctzll(~free);

		node.best = max(node.best, len);
		free >>= len;
	}
	return node;
}

static struct node parent(struct node left, struct node right, size_t half)
{
	return (struct node){
		.head = left.head == half ? half + right.head : left.head,
		.tail = right.tail == half ? half + left.tail : right.tail,
		.best = max(max(left.best, right.best), left.tail + right.head),
	};
}

/* Brings the tree up to date with the words from lo to hi inclusive. */
static void refresh(struct runs *runs, size_t lo, size_t hi)
{
	struct node *tree = tree_of(runs);

	for (size_t i = lo; i <= hi; i++)
		tree[runs->words + i] = leaf(runs->taken[i]);
	lo += runs->words;
	hi += runs->words;
	for (size_t half = 64; lo > 1; half *= 2) {
		lo /= 2;
		hi /= 2;
		for (size_t i = lo; i <= hi; i++)
			tree[i] = parent(tree[2 * i], tree[2 * i + 1], half);
	}
}

static size_t find_in_word(uint64_t taken, size_t n)
{
	uint64_t starts = ~taken; /* bit i: len units are free from i on */

	for (size_t len = 1; len < n;) {
		size_t step = min(len, n - len);

		starts &= starts >> step;
		len += step;
	}
	return __builtin_ctzll(starts);
}

/* Node i covers size units from start on, and has a free run of n. */
static size_t find_under(const struct runs *runs, size_t i, size_t start, size_t size, size_t n)
{
	const struct node *tree = tree_of(runs);

	for (size_t half = size / 2; i < runs->words; half /= 2) {
		i *= 2;
		if (tree[i].best >= n)
			continue;
		start += half;
		if (tree[i].tail + tree[i + 1].head >= n)
			return start - tree[i].tail;
		i++;
	}
	return start + find_in_word(runs->taken[i - runs->words], n);
}

size_t runs_find(const struct runs *runs, size_t n)
{
	if (!runs->words)
		return 0;

	struct node root = tree_of(runs)[1];

	return root.best < n ? runs->words * 64 - root.tail : find_under(runs, 1, 0, runs->words * 64, n);
}

size_t runs_find_from(const struct runs *runs, size_t from, size_t n)
{
	if (from >= runs->words * 64)
		return from;

	const struct node *tree = tree_of(runs);
	uint64_t taken = runs->taken[from / 64] | ~(~0ULL << from % 64);
	struct node seen = leaf(taken);
	size_t i = runs->words + from / 64, start = round_down(from, 64), size = 64, tail = seen.tail;

	if (seen.best >= n)
		return start + find_in_word(taken, n);
	/* Steps right over ever larger nodes. tail is the free run that ends where node i does. */
	while (start + size < runs->words * 64) {
		start += size;
		for (i++; !(i & 1); i /= 2)
			size *= 2;
		if (tail + tree[i].head >= n)
			return start - tail;
		if (tree[i].best >= n)
			return find_under(runs, i, start, size, n);
		tail = tree[i].tail == size ? tail + size : tree[i].tail;
	}
	return runs->words * 64 - tail;
}

/* The bits of a word that lie in [first, end). */
static uint64_t mask_of(size_t word, size_t first, size_t end)
{
	uint64_t mask = ~0ULL;

	if (word == first / 64)
		mask &= ~0ULL << (first % 64);
	if (word == (end - 1) / 64)
		mask &= ~0ULL >> (63 - (end - 1) % 64);
	return mask;
}

bool runs_all_free(const struct runs *runs, size_t first, size_t n)
{
	for (size_t word = first / 64; word * 64 < first + n && word < runs->words; word++)
		if (runs->taken[word] & mask_of(word, first, first + n))
			return false;
	return true;
}

static int resize(struct runs *runs, size_t end)
{
	size_t words = 1;

	while (words * 64 < end)
		words *= 2;

	uint64_t *taken = own_resize(runs->taken, words, sizeof(*taken) + 2 * sizeof(struct node));

	if (!taken)
		return fail_no_memory();
	if (words > runs->words)
		memset(taken + runs->words, 0, (words - runs->words) * sizeof(*taken));
	*runs = (struct runs){taken, words};
	refresh(runs, 0, words - 1);
	return 0;
}

int runs_reserve(struct runs *runs, size_t end)
{
	return end <= runs->words * 64 ? 0 : resize(runs, end);
}

void runs_shrink(struct runs *runs, size_t end)
{
	/* If it fails, the old room stays. */
	if (runs->words > 1 && end <= runs->words * 16)
		resize(runs, end);
}

static void flip(struct runs *runs, size_t first, size_t n)
{
	size_t lo = first / 64, hi = (first + n - 1) / 64;

	for (size_t word = lo; word <= hi; word++)
		runs->taken[word] ^= mask_of(word, first, first + n);
	refresh(runs, lo, hi);
}

void runs_take(struct runs *runs, size_t first, size_t n)
{
	flip(runs, first, n);
}

void runs_put(struct runs *runs, size_t first, size_t n)
{
	flip(runs, first, n);
}

void runs_destroy(struct runs *runs)
{
	own_free(runs->taken);
	*runs = (struct runs){0};
}
