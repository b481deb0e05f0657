// SPDX-License-Identifier: MIT
// What hot tenants get, what it may cost, and how it is taken back.
#include "scene.h"

using Heat = Scene;

TEST_F(Heat, MarkedTenantGetsItsOwnMappings)
{
	char *block = fill(alloc_block(alice, 8), 8, 's');
	EXPECT_EQ(xpfo_tenant_wait_hot(alice, 0), -EINVAL);
	EXPECT_EQ(xpfo_tenant_set_hot(alice, true), 0);
	EXPECT_EQ(xpfo_tenant_wait_hot(alice, patience), 0);
	EXPECT_TRUE(stats_of(alice).own_mappings);
	EXPECT_EQ(stats_of(alice).padding_bytes, 0U) << "one page is not worth a huge one";

	const size_t closed = pool_mappings();
	must(xpfo_enter(alice));
	EXPECT_EQ(pool_mappings(), closed);
	EXPECT_EQ(*block, 's');
	must(xpfo_tenant_set_hot(alice, false));
	EXPECT_EQ(xpfo_tenant_wait_hot(alice, 0), -EINVAL);
}

TEST_F(Heat, SwitchIsOneSystemCallEachWay)
{
	SKIP_UNLESS(opts.isolation != XPFO_ISOLATE_THREADS, "with keys it is none");
	char *pages = hot_pages(alice, 2 * huge_page, 's');
	Spy spy;
	const auto visit = [&] { fill(pages, 1, 's'); };
	spy.run(visit);
	EXPECT_EQ(std::ranges::count(spy.syscalls_of(visit), "mprotect"), 2);
}

TEST_F(Heat, MappingsGoToTheHottest)
{
	opts.hot_tenants = 1;
	rebuild();
	hot_pages(alice, page, 'a');
	char *his = fill(alloc_pages(bob, page), page, 'b');
	must(xpfo_tenant_set_hot(bob, true));
	EXPECT_EQ(xpfo_tenant_wait_hot(bob, patience), -ENOSPC);
	EXPECT_THAT(xpfo_last_error(), HasSubstr("hot_tenants"));

	must(xpfo_tenant_set_hot(alice, false));
	EXPECT_EQ(xpfo_tenant_wait_hot(bob, patience), 0);
	EXPECT_FALSE(stats_of(alice).own_mappings);
	EXPECT_EQ(stats_of(pool).hot_tenants, 1U);
	EXPECT_TRUE(holds(his, page, 'b'));
	must(xpfo_tenant_destroy(bob));
	EXPECT_LE(stats_of(pool).hot_tenants, 1U);
}

TEST_F(Heat, BusyTenantBecomesHotWithNoHint)
{
	char *pages = fill(alloc_pages(alice, MiB), MiB, 's');
	fill(alloc_pages(bob, MiB), MiB, 's');
	const bool huge = xpfo_pool_feature(pool, XPFO_FEATURE_HUGE_PAGES, nullptr) == 0;
	EXPECT_TRUE(eventually([&] {
		fill(pages, 1, 's');
		return stats_of(alice).own_mappings && (!huge || stats_of(alice).huge_bytes > 0);
	}));
	EXPECT_GT(stats_of(alice).heat, stats_of(bob).heat);
	EXPECT_EQ(stats_of(bob).huge_bytes, 0U);
	EXPECT_TRUE(holds(pages, MiB, 's'));
}

TEST_F(Heat, DestroyRacesWithBackgroundWork)
{
	for (int round = 0; round < 20; round++) {
		xpfo_tenant *passing = make_tenant();
		char *pages = alloc_pages(passing, MiB / 2);
		ASSERT_TRUE(holds(pages, MiB / 4, 0));
		must(xpfo_pages_free(passing, fill(pages, MiB / 4, 's') + MiB / 4, MiB / 4));
		must(xpfo_tenant_set_hot(passing, true));
		usleep(round * 50);
		must(xpfo_tenant_destroy(passing));
	}
	char *last = fill(alloc_pages(make_tenant(), page), page, 'l');
	hot_pages(alice, page, 's'); // the background thread has now caught up
	EXPECT_TRUE(holds(last, page, 'l'));
	EXPECT_EQ(pool_memory(), 2 * page);
}

class HugePages : public Scene
{
protected:
	void SetUp() override
	{
		rebuild();
		NEED_FEATURE(pool, XPFO_FEATURE_HUGE_PAGES);
	}

	// What the kernel has mapped with huge pages in the mapping around addr, once it has been touched.
	static size_t mapped_huge(char *addr)
	{
		const Inside inside(xpfo_owner(addr));
		load(addr);
		return std::stoul(mapping_field(addr, "ShmemPmdMapped")) * KiB;
	}
};

TEST_F(HugePages, AreRealAndKeepTheContents)
{
	char *pages = hot_pages(alice, 2 * huge_page, 's');
	EXPECT_TRUE(holds(pages, 2 * huge_page, 's'));
	EXPECT_EQ(mapped_huge(pages), 2 * huge_page);
	EXPECT_EQ(stats_of(alice).huge_bytes, 2 * huge_page);
	EXPECT_EQ(stats_of(pool).huge_bytes, 2 * huge_page);
	EXPECT_EQ(stats_of(alice).padding_bytes, 0U);
}

TEST_F(HugePages, PaddingIsChargedToThePoolAndHandedOutZeroed)
{
	must(xpfo_tenant_set_cap(alice, MiB));
	char *pages = hot_pages(alice, MiB / 2, 's');
	EXPECT_EQ(stats_of(alice).bytes, MiB / 2);
	EXPECT_EQ(stats_of(alice).padding_bytes, huge_page - MiB / 2);
	EXPECT_EQ(stats_of(pool).padding_bytes, huge_page - MiB / 2);
	EXPECT_EQ(stats_of(pool).bytes, huge_page);
	{
		const Inside inside(alice);
		store(pages + MiB / 2, 'x'); // an overflow into the padding
	}
	EXPECT_TRUE(holds(alloc_pages(alice, MiB / 2), MiB / 2, 0));
	EXPECT_EQ(mapped_huge(pages), huge_page);
}

TEST_F(HugePages, BudgetIsKeptAndMovesToTheHotterTenant)
{
	opts.hot_bytes = huge_page;
	rebuild();
	char *hers = hot_pages(alice, MiB / 2, 'a');
	char *his = fill(alloc_pages(bob, MiB / 2), MiB / 2, 'b');
	must(xpfo_tenant_set_hot(bob, true));
	EXPECT_EQ(xpfo_tenant_wait_hot(bob, patience), -ENOSPC);
	EXPECT_THAT(xpfo_last_error(), HasSubstr("hot_bytes"));

	must(xpfo_tenant_set_hot(alice, false));
	EXPECT_EQ(xpfo_tenant_wait_hot(bob, patience), 0);
	EXPECT_EQ(stats_of(alice).padding_bytes, 0U);
	EXPECT_LE(stats_of(pool).padding_bytes, opts.hot_bytes);
	EXPECT_LE(pool_memory(), MiB + opts.hot_bytes);
	EXPECT_TRUE(holds(hers, MiB / 2, 'a') && holds(his, MiB / 2, 'b'));
}

TEST_F(HugePages, FollowTheLoadWithNoHint)
{
	SKIP_UNLESS(opts.policy == XPFO_POLICY_BATCHED, "this takes two seconds, and no policy has a say in it");
	SKIP_UNLESS(opts.isolation != XPFO_ISOLATE_THREADS, "with keys a switch costs the same in small pages");
	opts.hot_bytes = huge_page;
	rebuild();
	for (xpfo_tenant *busy : {alice, bob}) {
		char *pages = fill(alloc_pages(busy, MiB / 4), MiB / 4, 's');
		ASSERT_TRUE(eventually([&] {
			for (int request = 0; request < (busy == bob ? 50 : 1); request++)
				fill(pages, MiB / 4, 's');
			return stats_of(busy).huge_bytes > 0;
		}));
	}
	EXPECT_EQ(stats_of(alice).huge_bytes, 0U);
}

TEST_F(HugePages, WaitTimesOutWhileTheKernelHasNone)
{
	IN_OWN_PROCESS();
	char *pages = fill(alloc_pages(alice, MiB), MiB, 's');
	deny_syscalls({"madvise"}, EAGAIN);
	must(xpfo_tenant_set_hot(alice, true));
	EXPECT_EQ(xpfo_tenant_wait_hot(alice, 20 * millisecond), -ETIMEDOUT);
	EXPECT_TRUE(holds(pages, MiB, 's'));
	EXPECT_TRUE(eventually([&] { return xpfo_tenant_trim(alice) == 0 && pool_memory() == MiB; }));
}

TEST_F(HugePages, NeverPassThePoolsCap)
{
	opts.max_bytes = MiB;
	rebuild();
	fill(alloc_pages(alice, MiB / 2), MiB / 2, 's');
	must(xpfo_tenant_set_hot(alice, true));
	EXPECT_EQ(xpfo_tenant_wait_hot(alice, patience), -ENOSPC);
	EXPECT_LE(pool_memory(), MiB);
}

TEST_F(HugePages, PaddingGivesWayToAnAllocationAtThePoolsCap)
{
	opts.max_bytes = huge_page;
	rebuild();
	hot_pages(alice, MiB / 2, 's');
	fill(alloc_pages(bob, MiB), MiB, 'b');
	EXPECT_LE(stats_of(pool).bytes, opts.max_bytes);
	EXPECT_LE(pool_memory(), opts.max_bytes);
}

TEST_F(HugePages, ReturnWhole)
{
	char *pages = hot_pages(alice, 2 * huge_page, 's');
	must(xpfo_pages_free(alice, pages + MiB, MiB + huge_page));
	must(xpfo_tenant_trim(alice));
	EXPECT_EQ(pool_memory(), huge_page);
	EXPECT_EQ(mapped_huge(pages), huge_page);
	EXPECT_TRUE(holds(alloc_pages(alice, MiB), MiB, 0));
}

TEST_F(HugePages, PaddingIsRefundedWhenItsPagesGo)
{
	hot_pages(alice, 2 * huge_page, 's');
	for (int round = 0; round < 2; round++) {
		char *sparse = fill(alloc_pages(alice, huge_page), MiB / 4, 's');
		must(xpfo_tenant_wait_hot(alice, patience));
		must(xpfo_pages_free(alice, sparse, huge_page));
		must(xpfo_tenant_trim(alice));
		EXPECT_EQ(stats_of(pool).padding_bytes, 0U);
	}
}

TEST_F(HugePages, ComeToALargeTenantThatIsSwitchedWithoutPause)
{
	const size_t len = under_sanitizer || opts.policy != XPFO_POLICY_BATCHED ? 4 * MiB : 64 * MiB;
	char *pages = fill(alloc_pages(alice, len), len, 's');
	const auto switcher = repeat_in_background([&] { fill(pages, 1, 's'); });
	must(xpfo_tenant_set_hot(alice, true));
	EXPECT_EQ(xpfo_tenant_wait_hot(alice, patience), 0);
	EXPECT_EQ(stats_of(alice).huge_bytes, len);
}

TEST_F(HugePages, SurviveAFewGivenAndProtectedPagesElsewhere)
{
	char *pages = hot_pages(alice, 3 * huge_page, 's');
	give(alice, host_pages(page, 'h'), page);
	must(xpfo_write_protect(alice, pages + 3 * huge_page - page, page));
	EXPECT_TRUE(holds(pages, 3 * huge_page, 's'));
	EXPECT_GE(mapped_huge(pages), 2 * huge_page);
	EXPECT_EQ(access_inside(alice, pages + 3 * huge_page - page), Access::read_only);
	EXPECT_EQ(access_inside(alice, pages + 3 * huge_page - 2 * page), Access::read_write);
}

TEST_F(HugePages, ComeDespiteAFewGivenAndProtectedPages)
{
	give(alice, host_pages(page, 'h'), page);
	char *sealed = alloc_pages(alice, page);
	must(xpfo_write_protect(alice, sealed, page));
	EXPECT_GE(mapped_huge(hot_pages(alice, 2 * huge_page, 's') + huge_page), huge_page);
	EXPECT_EQ(access_inside(alice, sealed), Access::read_only);
}

TEST_F(HugePages, PromotionLosesNoConcurrentWrite)
{
	char *pages = fill(alloc_pages(alice, MiB), MiB, 0);
	char round = 0;
	const auto writer = repeat_in_background([&] {
		const Inside inside(alice);
		for (size_t offset = 0; offset < MiB; offset += page)
			ASSERT_EQ(pages[offset]++, round);
		round++;
	});
	must(xpfo_tenant_set_hot(alice, true));
	EXPECT_EQ(xpfo_tenant_wait_hot(alice, patience), 0);
}
