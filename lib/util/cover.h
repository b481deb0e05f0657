/* SPDX-License-Identifier: MIT */
/* Which addresses lie under at least one of a bag of ranges that may overlap. All zeros is the empty bag. */
#pragma once

#include "util/ranges.h"

struct cover {
	struct edge *edges;
};

MUST_USE int cover_add(struct cover *cover, struct range range);

/* The range is in the bag. */
void cover_remove(struct cover *cover, struct range range);

/* How many bytes from the start of range are like the first: all under some range, as *covered says, or all not. */
size_t cover_run(const struct cover *cover, struct range range, bool *covered);

void cover_destroy(struct cover *cover);
