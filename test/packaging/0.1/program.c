/* SPDX-License-Identifier: MIT */
/*
 * A program written for release 0.1. Each struct ends where an unmapped page begins, so a library that reads or writes
 * past it dies. Every struct is passed once with its size and once with a size of 0.
 */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xpfo/batch.h>
#include <xpfo/fault.h>

#include "../require.h"

#define AT_THE_EDGE(type, sized) ((struct type *)at_the_edge(sizeof(struct type), sized))

static void *at_the_edge(size_t size, bool sized)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	REQUIRE(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
	if (sized)
		memcpy(pages + page - size, &size, sizeof(size));
	return pages + page - size;
}

static void ignore(void *arg, int error)
{
	(void)arg, (void)error;
}

static void write_to(void *addr)
{
	*(volatile char *)addr = 1;
}

static void check_batch(struct xpfo_tenant *tenant, bool sized)
{
	struct xpfo_batch_opts *opts = AT_THE_EDGE(xpfo_batch_opts, sized);
	struct xpfo_batch *batch;

	opts->max_items = 1;
	REQUIRE(xpfo_batch_create(opts, &batch) == 0);
	REQUIRE(xpfo_batch_add(batch, tenant, ignore, NULL) == 0);
	REQUIRE(xpfo_batch_add(batch, tenant, ignore, NULL) == -EAGAIN);
	REQUIRE(xpfo_batch_destroy(batch) == 0);
}

static void check_fault(struct xpfo_pool *pool, struct xpfo_tenant *tenant)
{
	struct xpfo_fault *fault = AT_THE_EDGE(xpfo_fault, false);
	struct xpfo_tenant *other;
	void *block = NULL;

	REQUIRE(xpfo_tenant_create(pool, NULL, &other) == 0 && xpfo_tenant_malloc(other, 8, &block) == 0);
	REQUIRE(xpfo_call(tenant, write_to, block, fault) == -EFAULT);
	REQUIRE(fault->kind == XPFO_FAULT_WRITE && fault->addr == block && fault->owner == other);
}

/* The checks look at the last field of each struct, so a library that stops short fails too. */
static void check_all(bool sized)
{
	struct xpfo_pool_opts *pool_opts = AT_THE_EDGE(xpfo_pool_opts, sized);
	struct xpfo_pool *pool;

	pool_opts->policy = XPFO_POLICY_STRICT;
	pool_opts->disabled_features = 1U << 31;
	REQUIRE(xpfo_pool_create(pool_opts, &pool) == -EINVAL);
	pool_opts->disabled_features = 0;
	REQUIRE(xpfo_pool_create(pool_opts, &pool) == 0);

	struct xpfo_tenant_opts *tenant_opts = AT_THE_EDGE(xpfo_tenant_opts, sized);
	struct xpfo_tenant *tenant;

	tenant_opts->max_bytes = 1 << 20;
	tenant_opts->flags = XPFO_TENANT_ON_NODE;
	tenant_opts->node = ~0U;
	REQUIRE(xpfo_tenant_create(pool, tenant_opts, &tenant) == -EINVAL);
	tenant_opts->flags = tenant_opts->node = 0;
	REQUIRE(xpfo_tenant_create(pool, tenant_opts, &tenant) == 0);

	check_batch(tenant, sized);
	check_fault(pool, tenant);

	struct xpfo_tenant_stats *tenant_stats = AT_THE_EDGE(xpfo_tenant_stats, sized);

	REQUIRE(xpfo_tenant_get_stats(tenant, tenant_stats) == 0);
	REQUIRE(tenant_stats->size == sizeof(*tenant_stats) && tenant_stats->max_bytes == 1 << 20);
	REQUIRE(tenant_stats->retired);

	struct xpfo_pool_stats *pool_stats = AT_THE_EDGE(xpfo_pool_stats, sized);

	pool_stats->revocations = ~0ULL;
	REQUIRE(xpfo_pool_get_stats(pool, pool_stats) == 0);
	REQUIRE(pool_stats->size == sizeof(*pool_stats) && pool_stats->tenants == 2);
	REQUIRE(pool_stats->revocations != ~0ULL);
	REQUIRE(xpfo_pool_destroy(pool) == 0);
}

int main(void)
{
	check_all(true);
	check_all(false);
	puts("isolated");
	return 0;
}
