/* SPDX-License-Identifier: MIT */
/* Sharing out mappings and huge pages by heat. To displace a tenant takes twice its heat, so that equals never swap. */
#include "keeper/heat.h"

#include <stdlib.h>

#include "pages/hold.h"
#include "pages/huge.h"
#include "pages/view.h"

/* How long one ranking is acted on. */
#define ROUND_NS (100 * NS_PER_MS)

/* After this many collapses fail, the machine is short of huge pages and the round ends. */
#define FAILURES_MAX 8

/* What a collapse costs. A warm tenant gets huge pages once it has lost as much by not having them. */
#define COLLAPSE_US 2000

static void rank(struct ranked *entry, unsigned epoch)
{
	struct xpfo_tenant *tenant = entry->tenant;

	if (tenant_lock(tenant))
		return;
	entry->heat = heat_rank(tenant, epoch);
	entry->apart = tenant->view.apart;
	entry->stale = tenant->view.apart_stale;
	entry->mappings = 1 + tenant->memory.gifts.count;
	entry->huge_free = tenant->memory.huge_free;
	tenant_unlock(tenant);
	entry->claim = entry->apart ? 2 * entry->heat : entry->heat >= HEAT_WARM ? entry->heat : 0;
}

static int by_claim(const void *a, const void *b)
{
	const struct ranked *x = a, *y = b;

	return x->claim != y->claim ? (x->claim < y->claim) - (x->claim > y->claim) : y->apart - x->apart;
}

static void set_apart(struct xpfo_tenant *tenant, bool apart)
{
	if (tenant_lock(tenant))
		return;
	view_set_apart(tenant, apart);
	tenant_unlock(tenant);
}

void heat_share_mappings(struct xpfo_pool *pool, struct ranked *all, size_t n)
{
	size_t room = pool->opts.hot_tenants;
	unsigned epoch = heat_epoch();

	if (!n)
		return;
	for (size_t i = 0; i < n; i++)
		rank(&all[i], epoch);
	qsort(all, n, sizeof(*all), by_claim);
	for (struct ranked *entry = all; entry < all + n; entry++) {
		bool fits = entry->mappings <= room;

		if (entry->claim && !fits)
			entry->tenant->tuning.no_room = true;
		entry->claim = fits ? entry->claim : 0;
		room -= entry->claim ? entry->mappings : 0;
		if (entry->apart && !entry->claim)
			set_apart(entry->tenant, false);
	}
	/* Only now, so that the budget holds at every moment. */
	for (struct ranked *entry = all; entry < all + n; entry++)
		if (entry->claim && (!entry->apart || entry->stale))
			set_apart(entry->tenant, true);
}

struct sharing {
	struct xpfo_pool *pool;
	struct ranked *all;
	size_t n;
	size_t budget; /* pages of padding */
	uint64_t until;
	unsigned failures;
	bool unfinished; /* time ran out */
	bool exhausted;  /* a hotter tenant already found too little to displace */
};

static void demote(struct ranked *entry)
{
	entry->huge_free = 0;
	if (tenant_lock_all(entry->tenant))
		return;
	entry->tenant->view.paid_us = 0;
	huge_split_padded(entry->tenant);
	hold_release(entry->tenant, SIZE_MAX);
	tenant_unlock_all(entry->tenant);
}

static size_t excess(const struct sharing *sharing, size_t more)
{
	size_t padding = sharing->pool->padding + more;

	return padding - min(padding, sharing->budget);
}

/* Demotes the coldest tenants below a heat until more pages of padding fit. Unless for real, only tells if they would.
 */
static bool displace(struct sharing *sharing, size_t more, unsigned below, bool for_real)
{
	size_t needed = excess(sharing, more);

	for (size_t i = sharing->n; needed && i--;) {
		struct ranked *entry = &sharing->all[i];

		if (!entry->huge_free || entry->heat >= below)
			continue;
		needed -= min(needed, entry->huge_free);
		if (for_real)
			demote(entry);
	}
	return !needed;
}

static bool make_room(struct sharing *sharing, size_t more, unsigned heat)
{
	if (!more || !excess(sharing, more))
		return true;
	sharing->exhausted = sharing->exhausted || !displace(sharing, more, heat / 2, false);
	return !sharing->exhausted && displace(sharing, more, heat / 2, true);
}

/* A tenant that has earned huge pages is sized up when it grows, and once an epoch in case it has touched more. */
static bool begin_survey(struct xpfo_tenant *tenant, unsigned heat)
{
	unsigned epoch = heat_epoch();

	if (tenant_lock(tenant))
		return false;

	size_t blocks = round_up(tenant_small_pages(tenant), BLOCK_PAGES) / BLOCK_PAGES;
	bool earned = heat >= HEAT_HOT || tenant->view.paid_us >= blocks * COLLAPSE_US;
	bool due = earned && (tenant->memory.unsurveyed || tenant->tuning.surveyed != epoch);

	if (due) {
		tenant->memory.unsurveyed = false;
		tenant->tuning.surveyed = epoch;
	}
	tenant_unlock(tenant);
	return due;
}

static bool must_stop(const struct sharing *sharing)
{
	return sharing->unfinished || sharing->failures >= FAILURES_MAX;
}

/* A block that is mostly padding buys little, so a barely warm tenant must leave half of the budget for others.
 */
static size_t room_wanted(const struct sharing *sharing, const struct block *block, unsigned heat)
{
	return block->padding + (heat < HEAT_HOT / 8 && block->padding > BLOCK_PAGES / 2 ? sharing->budget / 2 : 0);
}

/* The locks are dropped between blocks, and while other tenants are demoted. */
static void promote(struct sharing *sharing, struct ranked *entry)
{
	struct xpfo_tenant *tenant = entry->tenant;
	struct block block = {0};

	while (!tenant_lock_all(tenant)) {
		bool found = huge_next_block(tenant, &block);
		size_t wanted = found ? room_wanted(sharing, &block, entry->heat) : 0;
		bool fits = found && (!wanted || !excess(sharing, wanted));
		int err = fits ? huge_promote(tenant, &block) : 0;

		sharing->failures += err < 0;
		sharing->unfinished = fits && !err && os_now() > sharing->until;
		/* A marked tenant does not wait an epoch after a collapse that failed. */
		tenant->memory.unsurveyed |= sharing->unfinished || (err < 0 && tenant->tuning.marked_hot);
		tenant_unlock_all(tenant);
		if (!found || must_stop(sharing))
			return;
		if (err == OVER_POOL_CAP ||
		    (!fits && (wanted > block.padding || !make_room(sharing, wanted, entry->heat))))
			tenant->tuning.no_room = true;
		else if (!fits)
			continue;
		block.first += block.pages;
	}
}

bool heat_share_huge_pages(struct xpfo_pool *pool, struct ranked *all, size_t n)
{
	size_t handed_out = pool->frames.charged - min(pool->frames.charged, pool->padding);
	struct sharing sharing = {
		.pool = pool,
		.all = all,
		.n = n,
		.budget = pool->opts.hot_bytes ? pool->opts.hot_bytes >> page_shift
	                                       : (128 * MIB >> page_shift) + handed_out / 4,
		.until = os_deadline(ROUND_NS),
	};

	for (size_t i = 0; i < n; i++)
		if (all[i].huge_free && !all[i].heat)
			demote(&all[i]);
	/* Padding grows when hot tenants free pages. */
	displace(&sharing, 0, UINT32_MAX, true);
	for (size_t i = 0; i < n && !must_stop(&sharing); i++)
		if (all[i].heat >= HEAT_WARM && begin_survey(all[i].tenant, all[i].heat))
			promote(&sharing, &all[i]);
	return sharing.unfinished;
}

/* Has the keeper take a fresh look. */
static int ask_keeper(struct xpfo_tenant *tenant)
{
	tenant->memory.unsurveyed = true;
	tenant->tuning.no_room = false;
	return keeper_kick(tenant) ? 0 : fail_no_thread();
}

int xpfo_tenant_set_hot(struct xpfo_tenant *tenant, bool hot)
{
	int err = tenant_lock(tenant);

	if (err)
		return err;
	/* The keeper needs this lock to rank the tenant, and so sees the mark. */
	if (!hot || !(err = ask_keeper(tenant)))
		tenant->tuning.marked_hot = hot;
	tenant_unlock(tenant);
	return err;
}

/* 0 if the tenant has all that it can use, 1 if it may yet, or -errno. */
static int check_hot(struct xpfo_tenant *tenant, bool first_time)
{
	struct block block = {0};
	int result = tenant_lock_all(tenant);

	if (result)
		return result;
	if (!tenant->tuning.marked_hot)
		result = fail(EINVAL, "the tenant is not marked hot");
	else if (tenant->view.apart && !tenant->view.apart_stale && !huge_next_block(tenant, &block))
		result = 0;
	else if (!first_time && tenant->tuning.no_room)
		result = fail(ENOSPC, "hot_bytes, hot_tenants or the pool's cap leaves no room for another hot tenant");
	else if ((!first_time && tenant->watched) || !(result = ask_keeper(tenant)))
		result = 1;
	tenant_unlock_all(tenant);
	return result;
}

int xpfo_tenant_wait_hot(struct xpfo_tenant *tenant, unsigned long long timeout_ns)
{
	uint64_t deadline = os_deadline(timeout_ns), delay = 0;
	int result = tenant_check(tenant);

	if (result)
		return result;
	xpfo_tenant_ref(tenant);
	while ((result = check_hot(tenant, !delay)) > 0 && os_poll_again(&delay, deadline))
		;
	xpfo_tenant_unref(tenant);
	return result > 0 ? fail(ETIMEDOUT, "the tenant was not hot after timeout_ns") : result;
}
