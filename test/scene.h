// SPDX-License-Identifier: MIT
// The core suite's fixture: a pool with two tenants.
#pragma once

#include "support/harness.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <utility>

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr unsigned long long millisecond = 1'000'000;
constexpr unsigned long long patience = 20'000 * millisecond;
constexpr unsigned long long never = 3'600'000 * millisecond;
constexpr size_t huge_page = 2 * MiB;

// A load and a store that the compiler keeps, and that a sanitizer leaves to the hardware.
__attribute__((no_sanitize("address", "thread"))) inline char load(const void *addr)
{
	return *static_cast<const volatile char *>(addr);
}

__attribute__((no_sanitize("address", "thread"))) inline void store(void *addr, char value = 1)
{
	*static_cast<volatile char *>(addr) = value;
}

inline char *page_of(void *addr)
{
	return static_cast<char *>(addr) - reinterpret_cast<uintptr_t>(addr) % page;
}

inline char *host_address(const void *addr)
{
	return static_cast<char *>(xpfo_host_address(addr));
}

inline char *heap_alloc(size_t size)
{
	return static_cast<char *>(xpfo_malloc(size));
}

// Fills a tenant's memory from inside it.
inline char *fill(char *addr, size_t len, char value)
{
	const Inside inside(xpfo_owner(addr));
	return static_cast<char *>(memset(addr, value, len));
}

// Reads a tenant's memory from inside it.
inline bool holds(char *addr, size_t len, char value)
{
	const Inside inside(xpfo_owner(addr));
	return all_bytes_are(addr, len, value);
}

inline Access access_inside(xpfo_tenant *tenant, void *addr, size_t len = 1)
{
	const Inside inside(tenant);
	return access_to(addr, len);
}

// Property tests repeat from run to run. --gtest_random_seed=N tries other cases.
inline std::mt19937 seeded(unsigned stream = 0)
{
	return std::mt19937(GTEST_FLAG_GET(random_seed) * 1000U + stream);
}

#define NEED_REVOCATION() SKIP_UNLESS(exposure() != XPFO_EXPOSURE_UNBOUNDED, "this policy does not promise G1")

class Scene : public PoolTest
{
protected:
	void SetUp() override { rebuild(); }

	// Starts again with the current opts.
	void rebuild()
	{
		remake_pool();
		alice = make_tenant("alice");
		bob = make_tenant("bob");
	}

	xpfo_exposure exposure() const { return xpfo_policy_exposure(opts.policy); }

	// Whether the policy zeroes each allocation through the host view, which makes a large one resident and slow.
	bool allocates_eagerly()
	{
		xpfo_tenant *scout = make_tenant();
		const size_t before = pool_memory();
		alloc_pages(scout, 16 * page);
		const bool eager = pool_memory() > before;
		must(xpfo_tenant_destroy(scout));
		return eager;
	}

	// Host pages full of one value.
	char *host_pages(size_t len, char value)
	{
		return static_cast<char *>(memset(alloc_host(pool, len), value, len));
	}

	// Whether a range of the host view is as closed as the policy promises.
	bool revoked(void *host, size_t len)
	{
		if (exposure() == XPFO_EXPOSURE_DEADLINE)
			must(xpfo_sync(pool));
		return exposure() == XPFO_EXPOSURE_UNBOUNDED || access_to(host, len) == Access::none;
	}

	// Pages of a tenant, all resident, that have huge pages where the pool uses them.
	static char *hot_pages(xpfo_tenant *tenant, size_t len, char value)
	{
		char *pages = fill(alloc_pages(tenant, len), len, value);
		must(xpfo_tenant_set_hot(tenant, true));
		must(xpfo_tenant_wait_hot(tenant, patience));
		return pages;
	}

	xpfo_tenant *alice = nullptr;
	xpfo_tenant *bob = nullptr;
};

// The scene under one policy, whichever the run has chosen. It saves time by running in that policy's lane alone.
template <xpfo_policy policy> class SceneUnder : public Scene
{
	void SetUp() override
	{
		SKIP_UNLESS(opts.policy == policy || !getenv("XPFO_TEST_POLICY"), "another policy's test");
		opts.policy = policy;
		rebuild();
	}
};
