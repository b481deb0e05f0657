/* SPDX-License-Identifier: MIT */
/* What the library knows of the calling thread. */
#pragma once

#include "tenant/tenant.h"

struct thread {
	_Atomic(struct cache *) fast;       /* the cache again, if the heap's fast paths may use it */
	atomic_bool in_heap;                /* it is using the cache: see heap/cache.h */
	atomic_bool evicted;                /* another thread has taken the cache away, or is about to */
	unsigned generation;                /* of the process that the rest is about */
	struct cache *cache;                /* in the current tenant's heap, from the first use until leave */
	struct xpfo_tenant *tenant;         /* the current one */
	struct xpfo_tenant *admitted;       /* whose gate counts this thread, for being inside or holding a kmap */
	struct xpfo_tenant *stepped_out_of; /* the last, if it is in xpfo_outside() */
	struct window **maps;               /* an entry per kmap, oldest first */
	unsigned map_count, map_room;
	struct guard *guard;      /* of the innermost guarded call */
	volatile uint64_t limit;  /* on CPU time: see enter/limit.c */
	struct lease *lease;      /* while it is on a tenant's stack */
	struct cleanup *cleanups; /* of its guarded calls, oldest first */
	unsigned cleanup_count, cleanup_room;
	bool knows_stacks;       /* it has been on a stack that has a key */
	unsigned host_scope;     /* how deep in scopes in which allocator hooks use host memory */
	bool exiting;            /* it is staying inside only for its thread-specific destructors */
	struct visitor *visitor; /* once its exit is watched, and it counts as a user */
	bool finding_caller;     /* it is in xpfo_outside_check() */
	bool reporting;          /* it is in the program's on_stall */
};

extern THREAD_LOCAL struct thread self;

/* The thread that made a child process has its parent's record there, until it calls thread_refresh(). */
static inline bool thread_is_fresh(void)
{
	return likely(self.generation == os_generation());
}

void thread_start_afresh(void);

/* Comes first in each call that uses the record and is not async-signal-safe. */
static inline void thread_refresh(void)
{
	if (!thread_is_fresh())
		thread_start_afresh();
}

/* The current tenant. Async-signal-safe. */
static inline struct xpfo_tenant *thread_tenant(void)
{
	return thread_is_fresh() ? self.tenant : NULL;
}
