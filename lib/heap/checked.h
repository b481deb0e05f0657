/* SPDX-License-Identifier: MIT */
/* Blocks under ASan: the calls of block.c, with a red zone after each block and a quarantine for freed ones. */
#pragma once

#include "heap/heap.h"

MUST_USE int checked_alloc(struct cache *cache, size_t size, size_t alignment, bool zeroed, void **out);

/* The usable size is the size that was asked for. */
complaint checked_find(struct cache *cache, const void *ptr, struct span **span, size_t *size);

complaint checked_free(struct cache *cache, struct span *span, void *ptr);

/* Really frees the oldest quarantined blocks, until at most limit bytes are left. */
void quarantine_drain(struct cache *cache, size_t limit);

void quarantine_destroy(struct heap *heap);
