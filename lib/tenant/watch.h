/* SPDX-License-Identifier: MIT */
/* The tenants that the keeper is to visit. The keeper is the pool's background thread, and starts when one needs it. */
#pragma once

#include <pthread.h>

#include "util/list.h"

struct xpfo_pool;
struct xpfo_tenant;

/* Guarded by the pool's lock. */
struct keeper {
	struct list watched;      /* tenants that are warm or have pages to return */
	struct ranked *round;     /* those being visited; kept here so that a leak check in a child finds them */
	void *(*run)(void *pool); /* the thread, which lies layers above */
	pthread_cond_t wake;
	pthread_t thread;
	uint64_t retry_at; /* if it keeps failing to start, not every enter should try */
	unsigned failures;
	bool running, stopping, kicked;
};

void keeper_init(struct keeper *keeper, void *(*run)(void *pool));
void keeper_stop(struct xpfo_pool *pool);

/* Has the keeper visit a live tenant from now on; false if it cannot start. */
bool keeper_watch(struct xpfo_tenant *tenant);

/* The same, and the first visit comes at once. */
bool keeper_kick(struct xpfo_tenant *tenant);
