/* SPDX-License-Identifier: MIT */
/* Naming the threads that keep others waiting. The caller holds the gate's lock, unless a call says otherwise. */
#pragma once

#include "tenant/tenant.h"

/* A registered thread. It is not thread-local, as a thread can end without running its destructors. */
struct visitor {
	_Atomic(struct xpfo_tenant *) tenant; /* whose gate counts it */
	_Atomic uint64_t visit;               /* how often it has passed one */
	int thread;

	/* Waiting threads write the rest. */
	uint64_t seen_visit, seen_at;
	bool reported;
	struct list link;
	struct visitor *inherited; /* see visitors_forget() */
};

void visitors_add(struct visitor *visitor);

/* In a child. */
void visitors_forget(void);

/* These two take no lock. The second comes before the gate is left. */
static inline void visit_begins(struct visitor *visitor, struct xpfo_tenant *tenant)
{
	store_relaxed(&visitor->visit, load_relaxed(&visitor->visit) + 1);
	store_release(&visitor->tenant, tenant);
}

static inline void visit_ends(struct visitor *visitor)
{
	store_relaxed(&visitor->tenant, NULL);
}

/*
 * For a thread that finds no seat for a tenant of the pool. Returns whether it dropped the gate's lock meanwhile, which
 * it does to run the program's callback.
 */
bool stalls_report(struct xpfo_pool *pool, uint64_t now, pthread_mutex_t *gate_lock);

/* When that is worth calling again. */
uint64_t stalls_next_look(const struct xpfo_pool *pool);
