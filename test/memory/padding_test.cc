// SPDX-License-Identifier: MIT
// Who gets a huge page, how much padding that may cost, and when it comes back.
#include "kernel.h"

class Padding : public Scene
{
protected:
	void SetUp() override
	{
		rebuild();
		NEED_FEATURE(pool, XPFO_FEATURE_HUGE_PAGES);
	}

	// Marks tenants that each write so much of their pages, and returns the bytes that they use in all.
	size_t add_hot_tenants(int count, size_t len, size_t written)
	{
		for (int i = 0; i < count; i++) {
			xpfo_tenant *tenant = make_tenant();
			fill(alloc_pages(tenant, len), written, 's');
			must(xpfo_tenant_set_hot(tenant, true));
			EXPECT_THAT(xpfo_tenant_wait_hot(tenant, patience), testing::AnyOf(0, -ENOSPC));
		}
		return count * written;
	}
};

TEST_F(Padding, ComesBackWhenATenantCools)
{
	char *pages = hot_pages(alice, MiB / 2, 's');
	ASSERT_EQ(pool_memory(), huge_page);
	must(xpfo_tenant_set_hot(alice, false));
	EXPECT_TRUE(eventually([] { return pool_memory() <= MiB / 2 + kept_bytes; })) << pool_memory();
	EXPECT_TRUE(holds(pages, MiB / 2, 's'));
}

TEST_F(Padding, KeepsToHalfOfWhatIsUsedPlus32MiB)
{
	const size_t used = add_hot_tenants(32, MiB / 4, MiB / 4);
	EXPECT_GT(pool_memory(), used + huge_page) << "none of them got a huge page";
	EXPECT_LE(pool_memory(), used * 3 / 2 + 32 * MiB);
	EXPECT_TRUE(adds_up(pool));
}

TEST_F(Padding, DoesNotFillPagesThatWereNeverTouched)
{
	SKIP_UNLESS(!allocates_eagerly(), "this policy touches all that it hands out");
	const size_t used = add_hot_tenants(32, huge_page, MiB / 4);
	EXPECT_LE(pool_memory(), used * 3 / 2 + 32 * MiB);
}

class Growth : public SceneUnder<XPFO_POLICY_BATCHED>
{
protected:
	// A tenant that is held up while it grows gets no huge page, so on a loaded machine this takes several.
	bool grows_into_a_huge_page()
	{
		return eventually([&] {
			must(xpfo_tenant_destroy(std::exchange(alice, make_tenant())));
			const Inside inside(alice);
			char *first = grow(MiB / 2);
			load(first);
			return std::stoul(mapping_field(first, "ShmemPmdMapped")) * KiB == huge_page;
		});
	}
};

TEST_F(Growth, GetsAHugePageWithinOneVisit)
{
	NEED_FEATURE(pool, XPFO_FEATURE_HUGE_PAGES);
	EXPECT_TRUE(grows_into_a_huge_page());
	EXPECT_TRUE(adds_up(pool));
}

TEST_F(Growth, LosesItsPaddingOnceItStops)
{
	NEED_FEATURE(pool, XPFO_FEATURE_HUGE_PAGES);
	ASSERT_TRUE(grows_into_a_huge_page());
	EXPECT_TRUE(eventually([] { return pool_memory() <= MiB; })) << pool_memory();
}

TEST_F(Growth, OfManyTenantsKeepsToTheBudget)
{
	size_t used = 0;
	for (int i = 0; i < 48; i++) {
		xpfo_tenant *tenant = make_tenant();
		const Inside inside(tenant);
		grow(MiB / 4);
		used += stats_of(tenant).bytes;
		ASSERT_LE(pool_memory(), used * 3 / 2 + 32 * MiB);
	}
}

TEST_F(Growth, IntoALargeUntouchedBlockKeepsToTheBudget)
{
	const size_t tenants = 48, written = 160 * KiB;
	for (size_t i = 0; i < tenants; i++) {
		const Inside inside(make_tenant());
		grow(written);
		ASSERT_NE(heap_alloc(1800 * KiB), nullptr);
	}
	EXPECT_LE(pool_memory(), tenants * written * 3 / 2 + 32 * MiB);
}

TEST_F(Growth, KeeperSurvivesAreasThatGoWhileItWorks)
{
	NEED_FEATURE(pool, XPFO_FEATURE_HUGE_PAGES);
	const size_t len = 28 * MiB;
	std::mt19937 random = seeded();
	must(xpfo_tenant_set_cap(alice, len + MiB));
	take(alice, alloc_pages(alice, len), len);
	char *pages = alloc_pages(alice, len);
	for (int round = 0; round < 100; round++) {
		fill(pages, 8 * MiB, 's');
		must(xpfo_tenant_set_hot(alice, true));
		usleep(random() % 3000);
		char *host = take(alice, pages, len);
		pages = alloc_pages(alice, len);
		ASSERT_EQ(host[8 * MiB - 1], 's');
		must(xpfo_host_free(pool, host, len));
	}
}
