// SPDX-License-Identifier: MIT
// libxpfo-jemalloc, in a program whose malloc is jemalloc's.
#include "support/harness.h"

#include <atomic>
#include <jemalloc/jemalloc.h>
#include <latch>
#include <random>
#include <sys/mman.h>
#include <thread>
#include <xpfo/jemalloc.h>

namespace
{

class Arena : public PoolTest
{
protected:
	struct Client {
		xpfo_tenant *tenant;
		xpfo_arena *arena;

		char *alloc(size_t size, int flags = 0) const
		{
			return static_cast<char *>(xpfo_arena_malloc(arena, size, flags));
		}
		void free(void *block) const { xpfo_arena_free(arena, block); }
	};

	void SetUp() override
	{
		PoolTest::SetUp();
		for (Client *client : {&alice, &bob}) {
			client->tenant = make_tenant();
			must(xpfo_arena_create(client->tenant, &client->arena));
		}
	}

	void TearDown() override
	{
		EXPECT_EQ(xpfo_arena_destroy(alice.arena), 0);
		EXPECT_EQ(xpfo_arena_destroy(bob.arena), 0);
		PoolTest::TearDown();
	}

	static size_t statistic(const Client &client, const std::string &name)
	{
		uint64_t epoch = 1;
		size_t value = 0, size = sizeof(value);
		const std::string path = "stats.arenas." + std::to_string(xpfo_arena_index(client.arena)) + "." + name;
		EXPECT_EQ(mallctl("epoch", nullptr, nullptr, &epoch, sizeof(epoch)), 0);
		EXPECT_EQ(mallctl(path.c_str(), &value, &size, nullptr, 0), 0);
		return value;
	}

	static int purge_every_arena()
	{
		const std::string name = "arena." + std::to_string(MALLCTL_ARENAS_ALL) + ".purge";
		return mallctl(name.c_str(), nullptr, nullptr, nullptr, 0);
	}

	Client alice{}, bob{};
};

TEST_F(Arena, BlocksAreTheTenants)
{
	for (const size_t size : {size_t{0}, size_t{100}, 20 * KiB, 40 * MiB}) {
		char *block = alice.alloc(size);
		EXPECT_EQ(xpfo_owner(block), alice.tenant);
		EXPECT_EQ(access_to(block), Access::none);
		const Inside inside(alice.tenant);
		EXPECT_EQ(access_to(block + size / 2), Access::read_write);
	}

	must(xpfo_arena_destroy(std::exchange(alice.arena, nullptr)));
	EXPECT_EQ(stats_of(alice.tenant).bytes, 0U);
}

TEST_F(Arena, AlignsZeroesAndResizes)
{
	const Inside inside(alice.tenant);
	for (const size_t alignment : {size_t{64}, 64 * KiB, 2 * MiB}) {
		char *block = alice.alloc(100, MALLOCX_ALIGN(alignment) | MALLOCX_ZERO);
		EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % alignment, 0U);
		EXPECT_TRUE(all_bytes_are(block, 100, 0));

		void *grown = xpfo_arena_realloc(alice.arena, memset(block, 'x', 100), MiB, 0);
		EXPECT_EQ(xpfo_owner(grown), alice.tenant);
		EXPECT_TRUE(all_bytes_are(grown, 100, 'x'));
		EXPECT_EQ(xpfo_arena_realloc(alice.arena, grown, 0, 0), nullptr);
	}
	must(xpfo_arena_purge(alice.arena));
	EXPECT_EQ(stats_of(alice.tenant).bytes, 0U) << "alignment slack was kept";
}

TEST_F(Arena, RefusesWhatWouldTouchAClosedTenant)
{
	void *block = xpfo_arena_realloc(alice.arena, nullptr, 8, 0);
	EXPECT_EQ(alice.alloc(8, MALLOCX_ZERO), nullptr);
	EXPECT_EQ(std::exchange(errno, 0), EPERM);
	EXPECT_EQ(xpfo_arena_realloc(alice.arena, block, MiB, 0), nullptr);
	EXPECT_EQ(errno, EPERM);

	xpfo_arena *arena = nullptr;
	EXPECT_EQ(xpfo_arena_create(nullptr, &arena), -EINVAL);
	EXPECT_EQ(xpfo_arena_create(alice.tenant, nullptr), -EINVAL);
	EXPECT_EQ(xpfo_arena_purge(nullptr), -EINVAL);
}

TEST_F(Arena, NoCacheMixesOwners)
{
	const auto churn = [&](unsigned seed) {
		std::mt19937 random(seed);
		for (int i = 0; i < 5000; i++) {
			const Client &client = random() % 2 ? alice : bob;
			const size_t size = 16U << random() % 11;
			// Flags that name another arena, or no cache, must not lead there.
			void *block = client.alloc(size, random() % 8 ? 0 : MALLOCX_ARENA(0) | MALLOCX_TCACHE(0));
			void *host = mallocx(size, 0);
			ASSERT_EQ(xpfo_owner(block), client.tenant);
			ASSERT_EQ(xpfo_owner(host), nullptr);
			client.free(block);
			dallocx(host, 0);
		}
	};
	for (unsigned round = 0; round < 2; round++) {
		const std::jthread one(churn, round), two(churn, round + 2);
	}
}

TEST_F(Arena, JemallocsOwnCacheWouldMixThem)
{
	char *block = alice.alloc(64);
	dallocx(block, 0);
	void *again = mallocx(64, 0);
	EXPECT_EQ(xpfo_owner(again), alice.tenant);
	xpfo_arena_free(alice.arena, again);
}

TEST_F(Arena, MoreThreadsThanCaches)
{
	constexpr int count = 260;
	std::latch all_alive(count);
	std::vector<void *> blocks(count);
	{
		std::vector<std::jthread> threads;
		threads.reserve(count);
		for (void *&block : blocks)
			threads.emplace_back([&] {
				block = alice.alloc(8);
				all_alive.arrive_and_wait();
			});
	}
	EXPECT_EQ(std::set<void *>(blocks.begin(), blocks.end()).size(), blocks.size());
	for (void *block : blocks)
		alice.free(block);
}

TEST_F(Arena, MisuseAborts)
{
	EXPECT_FATAL(bob.free(alice.alloc(8)), "not its tenant's");
	EXPECT_FATAL(bob.free(mallocx(8, 0)), "not its tenant's");
	EXPECT_FATAL(bob.free(xpfo_arena_realloc(bob.arena, alice.alloc(8), 16, 0)), "not its tenant's");

	// An address that was once the arena's is checked anew.
	char *old = bob.alloc(MiB);
	bob.free(old);
	must(xpfo_arena_purge(bob.arena));
	take(bob.tenant, alloc_pages(bob.tenant, 2 * MiB), 2 * MiB);
	EXPECT_FATAL(bob.free(old), "not its tenant's");

	alice.alloc(8);
	EXPECT_FATAL(xpfo_tenant_destroy(alice.tenant) || xpfo_arena_destroy(alice.arena), "destroyed before");
}

TEST_F(Arena, UnusedPagesGiveWayAtTheCap)
{
	must(xpfo_tenant_set_cap(alice.tenant, 4 * MiB));
	for (const size_t size : {KiB, 256 * KiB, 3 * MiB}) {
		std::vector<char *> blocks;
		while (char *block = alice.alloc(size))
			blocks.push_back(block);
		EXPECT_EQ(errno, ENOMEM);
		EXPECT_GE(blocks.size() * size, 3 * MiB);
		EXPECT_LE(blocks.size() * size, 4 * MiB);
		for (char *block : blocks)
			alice.free(block);
	}
	EXPECT_EQ(alice.alloc(SIZE_MAX), nullptr);
}

TEST_F(Arena, StatisticsAndPurgingWorkWhileClosed)
{
	char *block = alice.alloc(MiB);
	must(xpfo_copy_to(alice.tenant, block, std::string(MiB, 'x').data(), MiB));
	EXPECT_EQ(statistic(alice, "large.allocated"), MiB);
	size_t printed = 0;
	malloc_stats_print([](void *total, const char *text) { *static_cast<size_t *>(total) += strlen(text); },
	                   &printed, "blxe");
	EXPECT_GT(printed, 0U);

	alice.free(block);
	EXPECT_EQ(purge_every_arena(), 0);
	EXPECT_EQ(statistic(alice, "pdirty"), 0U);
	EXPECT_EQ(stats_of(alice.tenant).bytes, 0U);
	EXPECT_EQ(stats_of(alice.tenant).opens, 0U);
}

TEST_F(Arena, PagesUnderAWindowAreZeroedAndReused)
{
	char *block = alice.alloc(MiB, MALLOCX_ALIGN(page));
	char *window = kmap(alice.tenant, block, MiB);
	memset(window, 'x', MiB);
	alice.free(block);
	must(xpfo_arena_purge(alice.arena));
	EXPECT_TRUE(all_bytes_are(window, MiB, 0));
	must(xpfo_kunmap(alice.tenant, block, MiB));

	EXPECT_EQ(alice.alloc(MiB, MALLOCX_ALIGN(page)), block);
}

TEST_F(Arena, AChildOfForkHasNoneAndCanMakeItsOwn)
{
	alice.free(alice.alloc(MiB));
	const auto child = [&] {
		EXPECT_EQ(statistic(alice, "pdirty"), 0U);
		EXPECT_EQ(xpfo_arena_destroy(alice.arena), -ESTALE);
		EXPECT_EQ(xpfo_arena_purge(alice.arena), -ESTALE);

		must(xpfo_pool_create(&opts, &pool));
		Client own{make_tenant(), nullptr};
		must(xpfo_arena_create(own.tenant, &own.arena));
		char *block = own.alloc(MiB);
		EXPECT_EQ(purge_every_arena(), 0);
		EXPECT_EQ(sallocx(block, 0), MiB);
	};
	EXPECT_EQ(status_of_fork(child), 0);
}

TEST_F(Arena, ForksWhileAnotherThreadGrowsAndPurges)
{
	const std::jthread grower([&](const std::stop_token &stop) {
		while (!stop.stop_requested()) {
			alice.free(alice.alloc(MiB));
			must(xpfo_arena_purge(alice.arena));
		}
	});
	for (int i = 0; i < 20; i++)
		ASSERT_EQ(status_of_fork([] { EXPECT_EQ(purge_every_arena(), 0); }), 0);
}

} // namespace
