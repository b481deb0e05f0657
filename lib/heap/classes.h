/* SPDX-License-Identifier: MIT */
/* Size classes: every 16 bytes up to 256, then eight to a doubling, which wastes a sixteenth on average. */
#pragma once

#include "util/base.h"

#define MIN_ALIGNMENT ((size_t)16)
#define SMALL_MAX (16 * KIB)
#define CLASS_COUNT 64

/* Filled in by classes_init(), before the first heap is used. */
extern HIDDEN uint8_t class_by_step[SMALL_MAX / MIN_ALIGNMENT + 1];

void classes_init(void);

/* size is at most SMALL_MAX. */
static inline unsigned class_of(size_t size)
{
	return class_by_step[(size + MIN_ALIGNMENT - 1) / MIN_ALIGNMENT];
}

static inline size_t class_size(unsigned index)
{
	return index < 8 ? (index + 1) * MIN_ALIGNMENT : (size_t)(index % 8 + 9) << (index / 8 + 3);
}
