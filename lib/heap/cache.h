/* SPDX-License-Identifier: MIT */
/*
 * The caches that threads attach to a heap.
 *
 * A thread may idle inside a tenant while its cache holds slabs that others need, so a cache can be taken away. Its
 * thread sets in_heap and then reads fast or evicted, with no fence. The taker changes those two, has the kernel fence
 * every thread, and then reads in_heap: one sees the other.
 */
#pragma once

#include "heap/heap.h"
#include "tenant/self.h"

/* These go around every use of the thread's own cache. They do not nest. */
static inline void cache_use_begin(void)
{
	store_relaxed(&self.in_heap, true);
	atomic_signal_fence(memory_order_seq_cst);
}

static inline void cache_use_end(void)
{
	store_release(&self.in_heap, false);
}

/* Between the two: the cache that the fast paths may use, or NULL. */
static inline struct cache *cache_fast(void)
{
	return thread_is_fresh() ? load_relaxed(&self.fast) : NULL;
}

/* Between the two: makes self.cache one of the current tenant's. -EPERM outside a tenant. */
MUST_USE int cache_attach(void);

/* A cache for one call from outside the tenant. */
MUST_USE int cache_borrow(struct xpfo_tenant *tenant, struct cache **out);
void cache_return(struct cache *cache);

size_t heap_live_bytes(struct xpfo_tenant *tenant);

/* The tenant's handle is being freed. */
void heap_destroy(struct xpfo_tenant *tenant);
