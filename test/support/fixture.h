// SPDX-License-Identifier: MIT
// A pool for each test, and short forms of calls that are not under test. They throw on an error.
#pragma once

#include "settings.h"

#include <gmock/gmock-matchers.h>
#include <gmock/gmock-more-matchers.h>
#include <gtest/gtest.h>
#include <xpfo/xpfo.h>

// Fails the test, with the library's reason, unless result is 0.
void must(int result, const char *file = __builtin_FILE(), int line = __builtin_LINE());

// Keeps the thread inside a tenant for a scope.
class Inside
{
public:
	explicit Inside(xpfo_tenant *tenant) { must(xpfo_enter(tenant)); }
	Inside(const Inside &) = delete;
	~Inside() { xpfo_leave(); }
};

xpfo_tenant_opts tenant_opts(const char *name = nullptr, size_t max_bytes = 0, unsigned flags = 0);
xpfo_pool_stats stats_of(xpfo_pool *pool);
xpfo_tenant_stats stats_of(xpfo_tenant *tenant);

char *alloc_block(xpfo_tenant *tenant, size_t size);
char *alloc_pages(xpfo_tenant *tenant, size_t len);
char *alloc_host(xpfo_pool *pool, size_t len);
char *give(xpfo_tenant *tenant, void *host, size_t len);
char *take(xpfo_tenant *tenant, void *addr, size_t len);
char *kmap(xpfo_tenant *tenant, void *addr, size_t len);

// Whether every byte of a range has this value. The caller must be able to read it.
bool all_bytes_are(const void *addr, size_t len, char value);

// Makes a pool with the run's settings, and destroys it after the test.
class PoolTest : public testing::Test
{
protected:
	void SetUp() override { remake_pool(); }
	void TearDown() override { destroy_pool(); }

	// Replaces the pool with one made from opts.
	void remake_pool();
	void destroy_pool();

	xpfo_tenant *make_tenant(const char *name = nullptr, size_t max_bytes = 0, unsigned flags = 0);

	xpfo_pool_opts opts = lane_opts();
	xpfo_pool *pool = nullptr;
};
