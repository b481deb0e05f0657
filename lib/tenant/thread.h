/* SPDX-License-Identifier: MIT */
/* What the library knows of the calling thread. */
#pragma once

#include "tenant/tenant.h"

struct thread {
	struct cache *fast;           /* the cache again, if the heap's fast paths may use it */
	struct cache *cache;          /* in the current tenant's heap, from the first use until leave */
	struct xpfo_tenant *tenant;   /* the current one */
	struct xpfo_tenant *admitted; /* whose gate counts this thread, for being inside or holding a kmap */
	struct window **maps;         /* an entry per kmap, oldest first */
	unsigned map_count, map_room;
	struct guard *guard; /* of the innermost guarded call */
	unsigned host_scope; /* how deep in scopes in which allocator hooks use host memory */
	bool exit_watched;
};

extern THREAD_LOCAL struct thread self;

/* Call it once. */
MUST_USE int thread_watch_exits(void);

/* In a child of fork. */
void thread_forget(void);

/* Passes the tenant's gate and gets the rights to its key, unless the thread already has. */
MUST_USE int thread_admit(struct xpfo_tenant *tenant, uint64_t timeout_ns);

/* Undoes that, unless the thread is still inside or holds a kmap. */
void thread_depart(void);

/* Leaves the thread with rights to the key of the tenant that admitted it, and to no other tenant's. */
void thread_reset_rights(void);
