/* SPDX-License-Identifier: MIT */
/* Creating and destroying pools, and what the first pool sets up for the whole process. */
#include "tenant/pool.h"

#include <stdlib.h>

#include "frame/directory.h"
#include "frame/graves.h"
#include "os/pin.h"
#include "os/spare.h"
#include "os/thread.h"
#include "os/tools.h"
#include "tenant/gate.h"
#include "tenant/thread.h"
#include "util/sized.h"

static struct process {
	pthread_mutex_t lock; /* held while a pool starts or stops; taken before any other */
	size_t pools;
} process = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Any lock may have been held by a thread that the child does not have, so all is set afresh and nothing is freed. */
static void forget_parent(void)
{
	process = (struct process){.lock = PTHREAD_MUTEX_INITIALIZER};
	threads_forget();
	gate_forget();
	flush_forget();
	directory_forget();
	graves_forget();
	os_spares_forget();
}

static void set_up_once(void)
{
	os_map_init();
	tools_init();
	/* Handlers run last to first, so this one runs before the leak check. Without it, leaks are over-reported. */
	if (tools.leak_check)
		atexit(directory_show_pointers);
}

int process_set_up(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (os_pin_library())
		return fail_no_memory();
	pthread_once(&once, set_up_once);

	int err = os_claim_process(forget_parent);

	return err ? err : threads_watch_exits();
}

static int join_process(const struct xpfo_pool_opts *opts)
{
	if (!process.pools) {
		int err = os_spares_start();

		if (err)
			return err;
		if ((err = gate_start(opts->isolation, opts->max_keys))) {
			os_spares_stop();
			return err;
		}
	} else if (opts->isolation != isolation) {
		return fail(EINVAL, "opts->isolation differs from that of another pool in this process");
	}
	process.pools++;
	return 0;
}

static void leave_process(void)
{
	if (--process.pools)
		return;
	gate_stop();
	os_spares_stop();
}

static int read_opts(struct xpfo_pool_opts *opts, const struct xpfo_pool_opts *given)
{
	int err = sized_read(opts, given, &pool_opts_sizes);

	if (err)
		return err;
	if (!flush_policy(opts->policy))
		return fail(EINVAL, "opts->policy is not a policy");
	if ((unsigned)opts->isolation > XPFO_ISOLATE_CLOSED_ONLY)
		return fail(EINVAL, "opts->isolation is not an isolation mode");
	if (opts->disabled_features >> FEATURE_COUNT)
		return fail(EINVAL, "opts->disabled_features has a bit that is not a feature");
	if (opts->isolation == XPFO_ISOLATE_THREADS && opts->disabled_features & 1U << XPFO_FEATURE_KEYS)
		return fail(EOPNOTSUPP,
		            "XPFO_ISOLATE_THREADS needs protection keys, and opts->disabled_features turns them off");
	opts->deadline_ns = opts->deadline_ns ? opts->deadline_ns : 10 * NS_PER_MS;
	opts->ceiling_bytes = opts->ceiling_bytes ? opts->ceiling_bytes : MIB;
	opts->slice_ns = opts->slice_ns ? opts->slice_ns : 500 * NS_PER_US;
	opts->hot_tenants = opts->hot_tenants ? opts->hot_tenants : 8192;
	opts->broadcast_cpus = opts->broadcast_cpus ? opts->broadcast_cpus : 4;
	opts->max_keys = opts->max_keys ? opts->max_keys : OS_KEYS_MAX;
	return 0;
}

static int start(struct xpfo_pool *pool)
{
	int err = join_process(&pool->opts);

	if (err)
		return err;
	pool->flush.has_barrier = pool->flush.policy->wants_barrier && pool_has(pool, XPFO_FEATURE_MEMBARRIER);
	if ((err = flush_start(&pool->flush)))
		leave_process();
	return err;
}

int xpfo_pool_create(const struct xpfo_pool_opts *given, struct xpfo_pool **out)
{
	struct xpfo_pool_opts opts;
	int err = out ? read_opts(&opts, given) : fail_null();

	if (err || (err = process_set_up()) || (err = thread_register()))
		return err;

	struct xpfo_pool *pool = malloc(sizeof(*pool));

	if (!pool)
		return fail_no_memory();
	*pool = (struct xpfo_pool){
		.opts = opts,
		.generation = os_generation(),
		.refs = 1,
		.flush = {.policy = flush_policy(opts.policy), .opts = &pool->opts, .placement = &pool->placement},
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.reclaim_lock = PTHREAD_MUTEX_INITIALIZER,
	};
	os_placement_read(&pool->placement);
	frames_init(&pool->frames, opts.max_bytes, flush_host_view(&pool->flush));
	list_init(&pool->tenants);
	list_init(&pool->reclaimable);
	keeper_init(&pool->keeper);

	pthread_mutex_lock(&process.lock);
	err = start(pool);
	pthread_mutex_unlock(&process.lock);
	if (err)
		free(pool);
	else
		*out = pool;
	return err;
}

int pool_check(const struct xpfo_pool *pool)
{
	if (!pool)
		return fail_null();
	return pool->generation == os_generation() ? 0 : fail_inherited();
}

void pool_unref(struct xpfo_pool *pool)
{
	if (refs_drop(&pool->refs))
		free(pool);
}

/* Shuts every tenant, or none. */
static int shut_tenants(struct xpfo_pool *pool)
{
	struct xpfo_tenant *tenant;
	bool busy = false;

	thread_leave_if_exiting();
	gate_lock();
	pthread_mutex_lock(&pool->lock);
	list_for_each (tenant, &pool->tenants, struct xpfo_tenant, link) {
		int err = gate_shut(tenant);

		tenant->shut_by_pool = !err;
		busy |= err == -EBUSY;
	}
	list_for_each (tenant, &pool->tenants, struct xpfo_tenant, link)
		if (busy && tenant->shut_by_pool)
			gate_reopen(tenant);
	pthread_mutex_unlock(&pool->lock);
	gate_unlock();
	return busy ? fail(EBUSY, "a tenant of the pool is entered, awaited or mapped") : 0;
}

static void dismantle_tenants(struct xpfo_pool *pool)
{
	unsigned turns = 0;

	pthread_mutex_lock(&pool->lock);
	while (!list_empty(&pool->tenants)) {
		struct xpfo_tenant *tenant = container_of(pool->tenants.next, struct xpfo_tenant, link);
		bool ours = tenant->shut_by_pool; /* otherwise its own destroy is under way */

		pthread_mutex_unlock(&pool->lock);
		if (ours)
			tenant_dismantle(tenant);
		else
			os_relax(&turns);
		pthread_mutex_lock(&pool->lock);
	}
	pthread_mutex_unlock(&pool->lock);
}

int xpfo_pool_destroy(struct xpfo_pool *pool)
{
	if (!pool)
		return 0;

	int err = pool_check(pool);

	if (err || (err = shut_tenants(pool)))
		return err;
	keeper_stop(pool);
	dismantle_tenants(pool);
	frames_destroy(&pool->frames);
	os_fd_close(&pool->uffd);

	pthread_mutex_lock(&process.lock);
	flush_stop(&pool->flush);
	leave_process();
	pthread_mutex_unlock(&process.lock);
	pool_unref(pool);
	return 0;
}

int xpfo_sync(struct xpfo_pool *pool)
{
	int err = pool_check(pool);

	if (!err)
		flush_settle(&pool->flush, NULL, SIZE_MAX);
	return err;
}
