/* SPDX-License-Identifier: MIT */
/* Arrays of one byte of flags per item. */
#pragma once

#include <string.h>

#include "util/base.h"

/* How many of the n items, n > 0, agree with the first in the bits of mask. */
static inline size_t flags_run(const uint8_t *flags, size_t n, uint8_t mask)
{
	const uint64_t each = 0x0101010101010101;
	size_t i = 1;

	for (uint64_t eight; i + 8 <= n; i += 8) {
		memcpy(&eight, flags + i, 8);
		if ((eight ^ flags[0] * each) & mask * each)
			break;
	}
	while (i < n && !((flags[i] ^ flags[0]) & mask))
		i++;
	return i;
}

/* How many items have any bit of mask. */
static inline size_t flags_count(const uint8_t *flags, size_t n, uint8_t mask)
{
	size_t count = 0;

	for (size_t i = 0, run; i < n; i += run) {
		run = flags_run(flags + i, n - i, mask);
		count += flags[i] & mask ? run : 0;
	}
	return count;
}

static inline void flags_change(uint8_t *flags, size_t n, uint8_t clear, uint8_t set)
{
	for (size_t i = 0, run; i < n; i += run) {
		uint8_t value = (flags[i] & ~clear) | set;

		run = flags_run(flags + i, n - i, 0xff);
		if (run == 1)
			flags[i] = value;
		else
			memset(flags + i, value, run);
	}
}
