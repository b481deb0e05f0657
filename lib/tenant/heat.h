/* SPDX-License-Identifier: MIT */
/*
 * Heat is a tenant's enters, halved about once a second. It alone decides who gets what is scarce: mappings of its
 * own, huge pages and protection keys.
 */
#pragma once

#include "os/chores.h"
#include "os/thread.h"
#include "tenant/tenant.h"

/* From here on, mappings of its own repay the call that makes them. */
#define HEAT_WARM 8U

#define HEAT_HOT 128U

#define HEAT_MAX (1U << 20)

static inline unsigned heat_epoch(void)
{
	return os_now_coarse() >> 30;
}

/* tenant->heat holds the heat in its low half, and in its high half the epoch that it was last brought up to. */
static inline unsigned heat_now(const struct xpfo_tenant *tenant, unsigned epoch)
{
	uint64_t heat = load_relaxed(&tenant->heat);
	unsigned then = heat >> 32;

	return (uint64_t)(uint32_t)heat >> min(epoch > then ? epoch - then : 0, 32);
}

/* The same, with a marked tenant above all others. */
static inline unsigned heat_rank(const struct xpfo_tenant *tenant, unsigned epoch)
{
	return load_relaxed(&tenant->marked_hot) ? 4 * HEAT_MAX : heat_now(tenant, epoch);
}

/* Racing threads lose an update now and then, which matters less than a locked instruction would. */
static inline void heat_touch(struct xpfo_tenant *tenant)
{
	unsigned epoch = heat_epoch(), heat = min(heat_now(tenant, epoch) + 1, HEAT_MAX);

	store_relaxed(&tenant->heat, (uint64_t)epoch << 32 | heat);
	/* The keeper looks at once when a tenant becomes warm, and again when any of its blocks is worth a huge page.
	 */
	if (unlikely(heat == HEAT_WARM || heat == HEAT_HOT || (heat > HEAT_WARM && !load_relaxed(&tenant->watched))))
		keeper_kick(tenant);
}

struct ranked {
	struct xpfo_tenant *tenant;
	unsigned heat;
	unsigned claim;   /* to mappings */
	size_t mappings;  /* ranges that it would have apart */
	size_t huge_free; /* pages that demoting it would return */
	bool apart, stale;
};

/* The keeper calls these two in turn. The first sorts the tenants, hottest first. */
void heat_share_mappings(struct xpfo_pool *pool, struct ranked *all, size_t n);

/* Returns true if it stopped early, so that the ranking can be renewed. */
bool heat_share_huge_pages(struct xpfo_pool *pool, struct ranked *all, size_t n, struct os_ring *ring);
