/* SPDX-License-Identifier: MIT */
/*
 * A first look at an address, for free(), which cannot afford to search the directory. There is a bit for each 32 MiB,
 * and the pattern repeats every 32 TiB. A bit is set once a pool has had an address there, and is never cleared.
 */
#pragma once

#include "util/base.h"

#define FILTER_SHIFT 25
#define FILTER_WORDS ((size_t)1 << 14)

extern PRIVATE_API _Atomic uint64_t xpfo_private_filter[FILTER_WORDS];

static inline _Atomic uint64_t *filter_word(uintptr_t granule)
{
	return &xpfo_private_filter[granule / 64 % FILTER_WORDS];
}

/* If this is false, addr is in no pool and no grave. */
static inline bool filter_passes(const void *addr)
{
	uintptr_t granule = (uintptr_t)addr >> FILTER_SHIFT;

	return load_relaxed(filter_word(granule)) >> granule % 64 & 1;
}

static inline void filter_add(const char *start, size_t len)
{
	uintptr_t last = ((uintptr_t)start + len - 1) >> FILTER_SHIFT;

	for (uintptr_t granule = (uintptr_t)start >> FILTER_SHIFT; granule <= last; granule++)
		atomic_fetch_or(filter_word(granule), 1ULL << granule % 64);
}
