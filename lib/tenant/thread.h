/* SPDX-License-Identifier: MIT */
/* What the library knows of the calling thread. */
#pragma once

#include "tenant/tenant.h"

struct thread {
	struct cache *fast;           /* the cache again, if the heap's fast paths may use it */
	unsigned generation;          /* of the process that the rest is about */
	struct cache *cache;          /* in the current tenant's heap, from the first use until leave */
	struct xpfo_tenant *tenant;   /* the current one */
	struct xpfo_tenant *admitted; /* whose gate counts this thread, for being inside or holding a kmap */
	struct window **maps;         /* an entry per kmap, oldest first */
	unsigned map_count, map_room;
	struct guard *guard;  /* of the innermost guarded call */
	unsigned host_scope;  /* how deep in scopes in which allocator hooks use host memory */
	unsigned exit_rounds; /* of thread-specific destructors that it has stayed inside for */
	bool registered;      /* its exit is watched, and it counts as a user */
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

/* A thread that is exiting stays inside for its destructors, but not if one of them wants to enter or destroy a tenant.
 */
void thread_leave_if_exiting(void);

MUST_USE int threads_watch_exits(void);

/* In a child. */
void threads_forget(void);

/* Counts the calling thread as a user of the library until it exits. */
MUST_USE int thread_register(void);

/* Without a user, the library's own threads must end, or they could be all that keeps the process alive. */
bool threads_have_user(void);

/* Passes the tenant's gate and gets the rights to its key, unless the thread already has. */
MUST_USE int thread_admit(struct xpfo_tenant *tenant, uint64_t timeout_ns);

/* Undoes that, unless the thread is still inside or holds a kmap. */
void thread_depart(void);

/* Leaves the thread with rights to the key of the tenant that admitted it, and to no other tenant's. */
void thread_reset_rights(void);
