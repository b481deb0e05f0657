/* SPDX-License-Identifier: MIT */
/* malloc() and free(), for the functions that allocate on behalf of a caller. */
#pragma once

#include "adapters/malloc/callers.h"
#include "adapters/malloc/host.h"

/* As host_alloc(), from the side that the caller gets. */
void *allocate_slowly(size_t size, size_t alignment, bool zeroed, const void *caller);

/* The same as malloc() does it. */
void *allocate_plainly(size_t size, const void *caller);

void release_slowly(void *block);

static inline void *allocate(size_t size, const void *caller)
{
	if (!is_inside()) {
		const struct allocator *host = load_relaxed(&direct);

		if (likely(host))
			return host->malloc(size);
	} else if (likely(!xpfo_private_self.host_scope && is_known_ordinary(caller))) {
		return xpfo_private_malloc_or(size, caller, allocate_plainly);
	}
	return allocate_plainly(size, caller);
}

static inline void release(void *block)
{
	const struct allocator *host = load_relaxed(&direct);

	if (is_inside()) {
		/* libc may free a block of its own in the middle of a call of the heap. */
		if (likely(!load_relaxed(&xpfo_private_self.in_heap)))
			xpfo_private_free_or(block, release_slowly);
		else
			release_slowly(block);
	} else if (likely(host && !wiping && !filter_passes(block))) {
		host->free(block);
	} else {
		release_slowly(block);
	}
}

/* Moves a block that libc has made for this caller to the caller's side. If that fails, it is freed. */
void *adopt(void *block, size_t size, const void *caller);
