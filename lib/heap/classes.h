/* SPDX-License-Identifier: MIT */
/* Size classes: every 16 bytes up to 256, then eight to a doubling, which wastes a sixteenth on average. */
#pragma once

#include "util/base.h"

#define MIN_ALIGNMENT ((size_t)16)
#define SMALL_MAX (16 * KIB)
#define CLASS_COUNT 64

/* size is at most SMALL_MAX. There is no branch, as a branch on size is hard to predict. */
static inline unsigned class_of(size_t size)
{
	size_t last = size - (size != 0);
	unsigned step = 60 - __builtin_clzll(last | 128); /* log2 of the gap between classes here */

	return (step - 4) * 8 + (last >> step);
}

static inline size_t class_size(unsigned index)
{
	return index < 8 ? (index + 1) * MIN_ALIGNMENT : (size_t)(index % 8 + 9) << (index / 8 + 3);
}
