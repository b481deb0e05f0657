// SPDX-License-Identifier: MIT
// What the kernel holds for a pool never passes its cap or its statistics.
#include "kernel.h"
#include "pinned_page.h"

class Ledger : public Scene
{
protected:
	// Leaves a hole in the middle of a tenant's memory, and returns it.
	char *make_hole(size_t len)
	{
		char *hole = alloc_pages(alice, len);
		fill(alloc_pages(alice, page), page, 'a');
		must(xpfo_pages_free(alice, hole, len));
		must(xpfo_tenant_trim(alice));
		return hole;
	}

	void use_tiny_tenants()
	{
		for (int i = 0; i < 8; i++) {
			const Inside inside(make_tenant());
			store(heap_alloc(16));
		}
	}
};

// The kernel cannot split a pinned huge page, so a punch inside one only zeroes it.
class SplitHugePage : public Scene
{
protected:
	static constexpr size_t cap = 2 * huge_page;

	void SetUp() override
	{
		opts.max_bytes = cap;
		rebuild();
		NEED_FEATURE(pool, XPFO_FEATURE_HUGE_PAGES);
		pages = hot_pages(alice, huge_page, 's');
	}

	// Asks for more than fits beside a whole huge page, and uses it if it is granted.
	bool bob_gets_the_room()
	{
		const size_t len = cap - huge_page / 2;
		void *more = nullptr;
		if (xpfo_pages_alloc(bob, len, &more) != 0)
			return false;
		fill(static_cast<char *>(more), len, 'b');
		return true;
	}

	char *pages = nullptr;
};

TEST_F(SplitHugePage, StaysChargedWhilePinned)
{
	const PinnedPage io(pages);
	SKIP_UNLESS(io.pinned, "io_uring cannot pin a page here");
	must(xpfo_pages_free(alice, pages + page, huge_page - page));
	must(xpfo_tenant_set_hot(alice, false));
	bob_gets_the_room();
	EXPECT_LE(pool_memory(), cap);
	EXPECT_TRUE(adds_up(pool));
	EXPECT_TRUE(holds(pages, page, 's'));
}

TEST_F(SplitHugePage, IsReturnedUnaskedOnceThePinHasGone)
{
	{
		const PinnedPage io(pages);
		SKIP_UNLESS(io.pinned, "io_uring cannot pin a page here");
		must(xpfo_pages_free(alice, pages + page, huge_page - page));
		must(xpfo_tenant_set_hot(alice, false));
		must(xpfo_tenant_trim(alice));
	}
	EXPECT_TRUE(eventually([] { return pool_memory() <= page + kept_bytes; })) << pool_memory();
	EXPECT_TRUE(bob_gets_the_room());
}

TEST_F(SplitHugePage, StaysChargedAfterItsTenantIsDestroyed)
{
	{
		const PinnedPage io(pages);
		SKIP_UNLESS(io.pinned, "io_uring cannot pin a page here");
		take(alice, pages, page);
		must(xpfo_tenant_destroy(alice));
		EXPECT_TRUE(adds_up(pool));
	}
	EXPECT_TRUE(eventually([&] { return bob_gets_the_room(); }));
	EXPECT_LE(pool_memory(), cap);
}

TEST_F(SplitHugePage, StaysChargedWhenTheHostFreesAPartOfIt)
{
	{
		const PinnedPage io(pages);
		SKIP_UNLESS(io.pinned, "io_uring cannot pin a page here");
		must(xpfo_host_free(pool, take(alice, pages + page, huge_page - page), huge_page - page));
		EXPECT_TRUE(adds_up(pool));
	}
	EXPECT_TRUE(eventually([&] { return bob_gets_the_room(); }));
	EXPECT_LE(pool_memory(), cap);
}

// A fault holds a reference on the huge page for a moment, which has the same effect as a pin.
TEST_F(SplitHugePage, StaysChargedWhileAnotherThreadWritesBesideIt)
{
	const size_t used = 16 * page;
	for (int round = 0; round < 8; round++) {
		{
			const auto writer = repeat_in_background([&] { fill(pages, used, 'w'); });
			must(xpfo_pages_free(alice, pages + used, huge_page - used));
			must(xpfo_tenant_set_hot(alice, false));
			void *all = nullptr;
			ASSERT_EQ(xpfo_pages_alloc(bob, cap, &all), -ENOMEM);
		}
		ASSERT_TRUE(adds_up(pool));
		ASSERT_TRUE(eventually([&] { return bob_gets_the_room(); }));
		ASSERT_LE(pool_memory(), cap);
		rebuild();
		pages = hot_pages(alice, huge_page, 's');
	}
}

TEST_F(Ledger, HoldsInAProcessThatLocksAllItsMemory)
{
	SKIP_UNLESS(!under_sanitizer, "sanitizers ignore mlockall");
	IN_OWN_PROCESS();
	destroy_pool();
	const bool unlimited = mlockall(MCL_CURRENT | MCL_FUTURE) == 0 &&
	                       mmap(nullptr, 64 * GiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
	SKIP_UNLESS(unlimited, "RLIMIT_MEMLOCK applies to this process");
	opts.max_bytes = 8 * MiB;
	rebuild();
	use_tiny_tenants();
	host_pages(page, 'h');
	EXPECT_LE(pool_memory(), MiB);
	EXPECT_TRUE(adds_up(pool));
}

TEST_F(Ledger, HoldsWhenTheProcessLocksItsMemoryLater)
{
	NEED_REVOCATION();
	SKIP_UNLESS(!under_sanitizer && !allocates_eagerly(),
	            "sanitizers ignore mlockall, and this policy opens free frames");
	IN_OWN_PROCESS();
	host_pages(page, 'h');
	SKIP_UNLESS(mlockall(MCL_CURRENT) == 0, "RLIMIT_MEMLOCK applies to this process");
	EXPECT_LE(pool_memory(), MiB);
}

TEST_F(Ledger, TrimReturnsWhatStrayReadsBroughtIn)
{
	const char *hole = make_hole(4 * MiB);
	const Inside inside(alice);
	read_each_page(hole, 4 * MiB);
	must(xpfo_tenant_trim(alice));
	EXPECT_EQ(pool_memory(), page);
}

TEST_F(Ledger, StrayReadsAreFoundUnasked)
{
	const char *hole = make_hole(4 * MiB);
	{
		const Inside inside(alice);
		read_each_page(hole, 4 * MiB);
	}
	EXPECT_TRUE(eventually([] { return pool_memory() == page; })) << pool_memory();
}

TEST_F(Ledger, StrayReadsAreFoundWhileTheirThreadStaysInside)
{
	const char *hole = make_hole(4 * MiB);
	const Inside inside(alice);
	for (int round = 0; round < 2; round++) {
		read_each_page(hole, 4 * MiB);
		ASSERT_TRUE(eventually([] { return pool_memory() == page; })) << pool_memory();
	}
}

TEST_F(Ledger, FreedAlignedBlocksAreUsedAgain)
{
	SKIP_UNLESS(!under_asan, "ASan's quarantine holds freed blocks back");
	const size_t size = 64 * KiB;
	const Inside inside(alice);
	std::vector<char *> blocks(64);
	const auto aligned = [&] { return static_cast<char *>(memset(xpfo_aligned_alloc(size, size), 'a', size)); };
	std::ranges::generate(blocks, aligned);
	const size_t before = pool_memory();
	const char *top = std::ranges::max(blocks);
	for (size_t i = 0; i < blocks.size(); i += 2)
		xpfo_free(blocks[i]);
	for (size_t i = 0; i < blocks.size(); i += 2)
		EXPECT_LE(static_cast<const void *>(aligned()), top);
	EXPECT_LE(pool_memory(), before + huge_page / 2);
}
