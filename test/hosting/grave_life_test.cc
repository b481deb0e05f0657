// SPDX-License-Identifier: MIT
// A grave lasts for 65,536 tenants, and not for ever.
#include "scene.h"

#include <unordered_map>

class GraveLife : public Scene
{
protected:
	static constexpr size_t life = 65'536;

	// Has tenants come and go, each with one address, and returns how soon any address came back, or 0.
	size_t shortest_gap(size_t tenants, const std::function<char *(xpfo_tenant *)> &address_of)
	{
		std::unordered_map<char *, size_t> last_use;
		size_t gap = 0;
		for (size_t i = 0; i < tenants; i++) {
			xpfo_tenant *passing = make_tenant();
			const auto [at, first] = last_use.try_emplace(address_of(passing), i);
			if (!first)
				gap = std::min(gap ? gap : SIZE_MAX, i - std::exchange(at->second, i));
			must(xpfo_tenant_destroy(passing));
		}
		return gap;
	}
};

TEST_F(GraveLife, OfSegmentsThatAreUsedUp)
{
	const size_t mappings = all_mappings(), descriptors = open_descriptors();
	EXPECT_GT(shortest_gap(2 * life, [](xpfo_tenant *tenant) { return alloc_block(tenant, 8); }), life);
	EXPECT_LT(all_mappings(), mappings + 30);
	EXPECT_LE(open_descriptors(), descriptors + 2);
}

TEST_F(GraveLife, OfSlotsAmongLiveTenants)
{
	size_t count = 0;
	const auto leaving_some_behind = [&](xpfo_tenant *tenant) {
		if (count++ % 300 == 0)
			make_tenant();
		char *block = alloc_block(tenant, 8);
		EXPECT_TRUE(count % 16 != 0 || (holds(block, 8, 0) && fill(block, 8, 's')));
		return block;
	};
	// The tenants that stay count too.
	EXPECT_GT(shortest_gap(2 * life, leaving_some_behind), life - life / 300 - 1);
}

TEST_F(GraveLife, OfGivenPagesBesideHostPagesThatStay)
{
	size_t count = 0;
	const auto gift = [&](xpfo_tenant *tenant) {
		if (count++ % 1000 == 0)
			alloc_host(pool, page);
		return give(tenant, alloc_host(pool, 2 * page), 2 * page);
	};
	EXPECT_GT(shortest_gap(2 * life, gift), life);
}

TEST_F(GraveLife, OfPagesThatWereTakenFromAnotherTenant)
{
	char *pages = alloc_pages(alice, page);
	give(bob, take(alice, pages, page), page);
	must(xpfo_tenant_destroy(bob));
	for (size_t i = 0; i < life; i++)
		must(xpfo_tenant_destroy(make_tenant()));
	EXPECT_NE(alloc_pages(alice, page), pages);
	make_tenant();
	EXPECT_EQ(alloc_pages(alice, page), pages);
}
