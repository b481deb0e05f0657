/* SPDX-License-Identifier: MIT */
/*
 * Overlapping ranges, as a tree of the addresses at which any of them starts or ends. The depth at an address, the
 * number of ranges over it, is the sum of the steps up to there. A hash of the address keeps the tree balanced.
 */
#include "util/cover.h"

#include "util/error.h"
#include "util/memory.h"

/* NOLINTBEGIN(misc-no-recursion): the depth is logarithmic. */

struct edge {
	struct edge *side[2]; /* lower and higher addresses */
	uintptr_t at;
	int users, step; /* the ranges that start or end here; those that start, less those that end */
	int sum, lowest; /* of the steps in this subtree: their sum, and the least that it comes to on the way */
};

static int sum_of(const struct edge *tree)
{
	return tree ? tree->sum : 0;
}

static struct edge *recount(struct edge *edge)
{
	const struct edge *below = edge->side[0], *above = edge->side[1];
	int here = sum_of(below) + edge->step;

	edge->sum = here + sum_of(above);
	edge->lowest = below && below->lowest < here ? below->lowest : here;
	if (above && here + above->lowest < edge->lowest)
		edge->lowest = here + above->lowest;
	return edge;
}

static uint64_t rank(const struct edge *edge)
{
	uint64_t mixed = edge->at * 0x9e3779b97f4a7c15;

	return (mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15;
}

static struct edge *join(struct edge *below, struct edge *above)
{
	if (!below || !above)
		return below ? below : above;
	if (rank(below) > rank(above)) {
		below->side[1] = join(below->side[1], above);
		return recount(below);
	}
	above->side[0] = join(below, above->side[0]);
	return recount(above);
}

/* Adds change's users and step to the edge at its address. If there is none, *spare becomes that edge. */
static struct edge *apply(struct edge *tree, const struct edge *change, struct edge **spare)
{
	if (!tree && !*spare)
		return NULL;
	if (!tree) {
		tree = *spare;
		*spare = NULL;
		*tree = (struct edge){.at = change->at};
	}
	if (change->at != tree->at) {
		bool high = change->at > tree->at;
		struct edge *child = tree->side[high] = apply(tree->side[high], change, spare);

		if (!child || rank(child) <= rank(tree))
			return recount(tree);
		tree->side[high] = child->side[!high];
		child->side[!high] = recount(tree);
		return recount(child);
	}
	tree->step += change->step;
	tree->users += change->users;
	if (tree->users)
		return recount(tree);

	struct edge *rest = join(tree->side[0], tree->side[1]);

	own_free(tree);
	return rest;
}

static void count(struct cover *cover, struct range range, int n, struct edge *spares[2])
{
	uintptr_t start = (uintptr_t)range.start;

	cover->edges = apply(cover->edges, &(struct edge){.at = start, .users = n, .step = n}, &spares[0]);
	cover->edges = apply(cover->edges, &(struct edge){.at = start + range.len, .users = n, .step = -n}, &spares[1]);
}

int cover_add(struct cover *cover, struct range range)
{
	struct edge *spares[2] = {own_malloc(sizeof(struct edge)), own_malloc(sizeof(struct edge))};
	int err = spares[0] && spares[1] ? 0 : fail_no_memory();

	if (!err)
		count(cover, range, 1, spares);
	own_free(spares[0]);
	own_free(spares[1]);
	return err;
}

void cover_remove(struct cover *cover, struct range range)
{
	/* Both edges are there. */
	count(cover, range, -1, (struct edge *[2]){NULL, NULL});
}

/* The first edge above an address at which the depth is 0, or NULL. The tree starts from the given depth. */
static const struct edge *find_gap(const struct edge *tree, uintptr_t after, int depth)
{
	if (!tree || depth + tree->lowest > 0)
		return NULL;

	const struct edge *found = tree->at > after ? find_gap(tree->side[0], after, depth) : NULL;

	depth += sum_of(tree->side[0]) + tree->step;
	if (!found && tree->at > after && !depth)
		return tree;
	return found ? found : find_gap(tree->side[1], after, depth);
}

size_t cover_run(const struct cover *cover, struct range range, bool *covered)
{
	uintptr_t start = (uintptr_t)range.start;
	const struct edge *next = NULL;
	int depth = 0;

	for (const struct edge *edge = cover->edges; edge; edge = edge->side[edge->at <= start]) {
		if (edge->at <= start)
			depth += sum_of(edge->side[0]) + edge->step;
		else
			next = edge;
	}
	*covered = depth;
	next = depth ? find_gap(cover->edges, start, 0) : next;
	return next ? min(next->at - start, range.len) : range.len;
}

void cover_destroy(struct cover *cover)
{
	for (struct edge *edge; (edge = cover->edges); own_free(edge))
		cover->edges = join(edge->side[0], edge->side[1]);
}

/* NOLINTEND(misc-no-recursion) */
