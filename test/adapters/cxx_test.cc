// SPDX-License-Identifier: MIT
// The C++ header.
#include "support/harness.h"

#include <atomic>
#include <optional>
#include <thread>
#include <xpfo/xpfo.hpp>

namespace
{

using namespace std::chrono_literals;

static_assert(!std::is_copy_constructible_v<xpfo::pool> && std::is_nothrow_move_assignable_v<xpfo::pool>);
static_assert(!std::is_copy_constructible_v<xpfo::tenant> && std::is_nothrow_move_assignable_v<xpfo::tenant>);

int error_of(const std::function<void()> &call)
{
	try {
		call();
	} catch (const std::system_error &error) {
		return error.code().value();
	}
	return 0;
}

TEST(Cxx, HandlesOwnAndMove)
{
	const xpfo::pool pool(lane_opts());
	{
		xpfo::tenant first(pool, "first", MiB), second(pool);
		EXPECT_EQ(pool.stats().tenants, 2U);
		second = std::move(first);
		EXPECT_EQ(pool.stats().tenants, 1U);
		EXPECT_STREQ(second.name(), "first");
		EXPECT_EQ(second.stats().max_bytes, MiB);
	}
	EXPECT_EQ(pool.stats().tenants, 0U);
}

TEST(Cxx, APoolMayGoBeforeItsTenants)
{
	std::optional<xpfo::pool> pool(lane_opts());
	const xpfo::tenant tenant(*pool);
	xpfo::memory_resource heap(tenant);
	void *block = alloc_block(tenant, 8);

	pool.reset();
	EXPECT_EQ(error_of([&] { const xpfo::scoped_enter inside(tenant); }), ESTALE);
	heap.deallocate(block, 8);
}

TEST(Cxx, ErrorsCarryTheLibrarysSentence)
{
	const xpfo::pool pool(lane_opts());
	try {
		const xpfo::tenant tenant(pool, std::string(XPFO_NAME_MAX + 1, 'n').c_str());
		FAIL();
	} catch (const std::system_error &error) {
		EXPECT_EQ(error.code(), std::errc::invalid_argument);
		EXPECT_THAT(error.what(), testing::HasSubstr("name"));
	}
}

TEST(Cxx, ScopesUnwind)
{
	const xpfo::pool pool(lane_opts());
	const xpfo::tenant tenant(pool);
	char *block = alloc_block(tenant, 1);

	const auto enter_twice = [&] {
		const xpfo::scoped_enter inside(tenant);
		const xpfo::host_scope scope;
		EXPECT_EQ(error_of([&] { const xpfo::scoped_enter again(tenant); }), EALREADY);
		EXPECT_EQ(access_to(block), Access::read_write) << "a scope that failed must not leave";
		xpfo::check(-EIO);
	};
	EXPECT_EQ(error_of(enter_twice), EIO);
	EXPECT_EQ(access_to(block), Access::none);

	const xpfo::scoped_enter inside(tenant, -1s);
	EXPECT_EQ(xpfo_owner(xpfo_hook_malloc(1)), tenant.get());
}

TEST(Cxx, ADestructorWaitsForThreadsInside)
{
	const xpfo::pool pool(lane_opts());
	std::optional<xpfo::tenant> tenant(pool);
	xpfo_tenant *handle = *tenant;
	std::atomic<bool> entered = false;

	std::thread worker([&] {
		const xpfo::scoped_enter inside(handle, 20s);
		entered = true;
		EXPECT_TRUE(eventually([&] { return stats_of(handle).retired; }));
	});
	EXPECT_TRUE(eventually([&] { return entered.load(); }));
	tenant.reset();
	EXPECT_EQ(pool.stats().tenants, 0U);
	worker.join();
}

TEST(Cxx, DestroyingFromInsideTerminates)
{
	std::optional<xpfo::pool> pool(lane_opts());
	std::optional<xpfo::tenant> tenant(*pool);
	const xpfo::scoped_enter inside(*tenant);
	EXPECT_DEATH(tenant.reset(), "terminat");
	EXPECT_DEATH(pool.reset(), "terminat");
}

TEST(Cxx, TheResourceServesOneTenant)
{
	const xpfo::pool pool(lane_opts());
	const xpfo::tenant alice(pool, "alice", MiB), bob(pool, "bob");
	xpfo::memory_resource heap(alice), other(bob);
	EXPECT_FALSE(heap == other);
	{
		std::pmr::vector<int> numbers(&heap);
		{
			const xpfo::scoped_enter inside(alice);
			numbers.assign(1000, 7);
			EXPECT_EQ(xpfo_owner(numbers.data()), alice.get());
			EXPECT_THROW(numbers.resize(MiB), std::bad_alloc);

			void *aligned = heap.allocate(1, 8192);
			EXPECT_EQ(reinterpret_cast<uintptr_t>(aligned) % 8192, 0U);
			heap.deallocate(aligned, 1, 8192);
		}
		const xpfo::scoped_enter elsewhere(bob);
		EXPECT_EQ(error_of([&] { numbers.reserve(2000); }), EPERM);
	}
	EXPECT_EQ(alice.stats().heap_bytes + bob.stats().heap_bytes, 0U);
}

} // namespace
