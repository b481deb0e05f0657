// SPDX-License-Identifier: MIT
// G1 to G4, seen through real loads, stores and system calls.
#include "scene.h"

#include <fcntl.h>
#include <sys/resource.h>

class G1 : public Scene
{
protected:
	// Hands alice a secret in every way there is, and counts the ways after which the host view can read it.
	int leaks()
	{
		const std::function<char *()> ways[ways_in] = {
			[&] { return alloc_block(alice, 24); },
			[&] { return alloc_block(alice, 3 * MiB) + 2 * MiB; },
			[&] { return alloc_pages(alice, 2 * page) + page; },
			[&] { return give(alice, host_pages(page, 'h'), page); },
			[&] {
				const Inside inside(alice);
				return heap_alloc(1000);
			},
		};
		int count = 0;
		for (const auto &way : ways) {
			char *secret = fill(way(), 1, 's');
			if (exposure() == XPFO_EXPOSURE_DEADLINE)
				must(xpfo_sync(pool));
			count += try_load(host_address(secret)) == 's' ||
			         access_to(host_address(secret)) != Access::none;
		}
		return count;
	}

	static constexpr int ways_in = 5;
};

TEST_F(G1, HostViewCannotReachTenantFrames)
{
	NEED_REVOCATION();
	EXPECT_EQ(leaks(), 0);
}

TEST_F(G1, SameTestSeesTheLeakUnderUnsafeNone)
{
	opts.policy = XPFO_POLICY_UNSAFE_NONE;
	rebuild();
	EXPECT_EQ(leaks(), ways_in);
	EXPECT_EQ(load(host_address(fill(alloc_block(alice, 1), 1, 's'))), 's');
}

TEST_F(G1, StalePointerDiesAfterGive)
{
	NEED_REVOCATION();
	char *host = host_pages(page, 'h');
	EXPECT_EQ(load(host), 'h');
	give(alice, host, page);
	must(xpfo_sync(pool));
	EXPECT_FAULT(load(host), "^$");
	EXPECT_FAULT(store(host), "^$");
}

TEST_F(G1, EnteringDoesNotOpenTheHostView)
{
	char *secret = alloc_pages(alice, page);
	const Inside inside(alice);
	EXPECT_TRUE(revoked(host_address(secret), page));
}

TEST_F(G1, HoldsForFramesThatTheHostHadBefore)
{
	for (int round = 0; round < 4; round++) {
		must(xpfo_host_free(pool, host_pages(4 * page, 'h'), 4 * page));
		char *pages = alloc_pages(alice, 4 * page);
		EXPECT_TRUE(revoked(host_address(pages), 4 * page));
		must(xpfo_host_free(pool, take(alice, pages, 4 * page), 4 * page));
		must(xpfo_tenant_destroy(std::exchange(alice, make_tenant())));
	}
}

TEST_F(G1, HoldsWhenTheHostsOldAddressesAreReused)
{
	SKIP_UNLESS(!under_sanitizer, "sanitizers reserve terabytes");
	NEED_REVOCATION();
	IN_OWN_PROCESS();
	// Addresses are reused soon only when they are scarce.
	set_limit(RLIMIT_AS, 8 * GiB);
	rebuild();
	constexpr size_t len = 32 * MiB; // so large that the pool keeps only one such range for the host's next call
	std::vector<char *> freed;
	int reuses = 0;
	for (int round = 0; round < 100; round++) {
		for (char *host : {alloc_host(pool, len), alloc_host(pool, len)}) {
			must(xpfo_host_free(pool, host, len));
			freed.push_back(host);
		}
		char *host = host_address(alloc_pages(make_tenant(), page));
		ASSERT_TRUE(revoked(host, page));
		if (std::ranges::any_of(freed, [&](char *old) { return size_t(host - old) < len; }) && ++reuses == 3)
			return;
	}
	FAIL() << "tenants did not get the host's old addresses, so this test proves nothing";
}

TEST_F(G1, HoldsForAHotTenant)
{
	EXPECT_TRUE(revoked(host_address(hot_pages(alice, huge_page, 's')), huge_page));
}

TEST_F(G1, HoldsOnOtherThreadsAsSoonAsGiveReturns)
{
	SKIP_UNLESS(exposure() == XPFO_EXPOSURE_NONE, "this policy allows some exposure");
	Actor other;
	for (int round = 0; round < 20; round++) {
		char *host = host_pages(page, 'h');
		other.run([&] { EXPECT_EQ(load(host), 'h'); });
		give(alice, host, page);
		other.run([&] { EXPECT_EQ(access_to(host), Access::none); });
	}
}

using G2 = Scene;

TEST_F(G2, EveryKindOfMemoryClosesOnLeave)
{
	char *const memory[] = {alloc_block(alice, 8), alloc_block(alice, 40 * MiB) + 39 * MiB,
	                        alloc_pages(alice, page), give(alice, host_pages(page, 'h'), page)};
	for (char *addr : memory) {
		EXPECT_EQ(access_to(addr), Access::none);
		EXPECT_EQ(access_inside(alice, addr), Access::read_write);
		EXPECT_EQ(access_to(addr), Access::none);
	}
}

TEST_F(G2, MemoryAllocatedWhileOpenClosesToo)
{
	must(xpfo_enter(alice));
	char *const memory[] = {heap_alloc(8), heap_alloc(40 * MiB), alloc_pages(alice, page),
	                        give(alice, host_pages(page, 'h'), page)};
	for (char *addr : memory)
		EXPECT_EQ(access_to(addr), Access::read_write);
	xpfo_leave();
	for (char *addr : memory)
		EXPECT_EQ(access_to(addr), Access::none);
}

TEST_F(G2, AccessAfterLeaveDies)
{
	char *secret = fill(alloc_block(alice, 8), 8, 's');
	EXPECT_TRUE(holds(secret, 8, 's'));
	EXPECT_FAULT(load(secret), "^$");
	EXPECT_FAULT(store(secret), "^$");
}

TEST_F(G2, SystemCallsGetEfault)
{
	char *secret = fill(alloc_block(alice, 8), 8, 's');
	int ends[2];
	ASSERT_EQ(pipe(ends), 0);
	{
		const Inside inside(alice);
		EXPECT_EQ(write(ends[1], secret, 8), 8);
		EXPECT_EQ(read(ends[0], secret, 4), 4);
	}
	EXPECT_EQ(read(ends[0], secret, 4), -1);
	EXPECT_EQ(errno, EFAULT);
	EXPECT_EQ(write(ends[1], secret, 8), -1);
	EXPECT_EQ(errno, EFAULT);
	close(ends[0]);
	close(ends[1]);
}

TEST_F(G2, ClosesWhenTheLastThreadLeaves)
{
	char *secret = alloc_block(alice, 8);
	Actor other;
	must(xpfo_enter(alice));
	must(other.enter(alice));
	xpfo_leave();
	other.run([&] { EXPECT_EQ(access_to(secret), Access::read_write); });
	other.leave();
	other.run([&] { EXPECT_EQ(access_to(secret), Access::none); });
	EXPECT_EQ(access_to(secret), Access::none);
}

TEST_F(G2, HoldsForAThreadThatHasNeverEntered)
{
	Actor bystander;
	char *secret = fill(alloc_block(alice, 8), 8, 's');
	bystander.run([&] { EXPECT_EQ(access_to(secret), Access::none); });
}

TEST_F(G2, HotTenantCloses)
{
	char *pages = hot_pages(alice, 2 * huge_page, 's');
	EXPECT_TRUE(holds(pages, 2 * huge_page, 's'));
	EXPECT_EQ(access_to(pages, 2 * huge_page), Access::none);
}

class G3 : public Scene
{
protected:
	void SetUp() override
	{
		SKIP_UNLESS(opts.isolation != XPFO_ISOLATE_CLOSED_ONLY, "this mode gives up G3");
		rebuild();
	}

	// Threads enter tenants at random and count the times that they could read another's memory.
	static int breaches(const std::vector<xpfo_tenant *> &tenants)
	{
		std::vector<char *> secrets;
		secrets.reserve(tenants.size());
		for (xpfo_tenant *tenant : tenants)
			secrets.push_back(alloc_block(tenant, 8));
		std::atomic<int> count = 0;
		in_parallel(4, [&](int thread) {
			std::mt19937 random = seeded(thread);
			for (int round = 0; round < 100; round++) {
				const size_t mine = random() % tenants.size();
				const Inside inside(tenants[mine]);
				for (size_t i = 0; i < tenants.size(); i++)
					count += kernel_can_read(secrets[i]) != (i == mine);
			}
		});
		return count;
	}
};

TEST_F(G3, NeighbourIsOutOfReach)
{
	char *mine = alloc_block(alice, 8);
	char *theirs = fill(alloc_block(bob, 8), 8, 's');
	const Inside inside(alice);
	EXPECT_EQ(access_to(mine), Access::read_write);
	EXPECT_EQ(access_to(theirs), Access::none);
	EXPECT_FAULT(load(theirs), "^$");
}

TEST_F(G3, OverReadFaultsBeforeItFindsANeighbour)
{
	// Unused addresses lie between two tenants' own pages, but gifts can touch.
	char *host = host_pages(2 * page, 'h');
	const std::pair<char *, char *> neighbours[] = {{alloc_pages(alice, page), alloc_pages(bob, page)},
	                                                {give(alice, host, page), give(bob, host + page, page)}};
	for (const auto &[hers, his] : neighbours) {
		const auto [low, high] = std::minmax({fill(hers, page, 'a'), fill(his, page, 'b')});
		const Inside inside(xpfo_owner(low));
		char *cursor = low;
		while (cursor <= high && try_load(cursor))
			cursor += page;
		EXPECT_GT(cursor, low);
		EXPECT_LE(cursor, high);
		EXPECT_EQ(access_to(high, page), Access::none) << "a read that skips the gap finds the neighbour";
	}
}

// The tests below need threads to overlap by chance. This one makes them.
TEST_F(G3, NeighbourStaysOutOfReachWhileAnotherThreadWantsIt)
{
	char *theirs = fill(alloc_block(bob, 8), 8, 's');
	Actor other;
	const Inside inside(alice);
	EXPECT_THAT(other.enter(bob, millisecond), testing::AnyOf(-ETIMEDOUT, 0)); // with keys it gets in
	EXPECT_EQ(access_to(theirs), Access::none);
}

TEST_F(G3, HoldsWhateverOtherThreadsDo)
{
	EXPECT_EQ(breaches({alice, bob, make_tenant(), make_tenant()}), 0);
}

TEST_F(G3, HoldsAcrossPools)
{
	xpfo_pool *second = nullptr;
	xpfo_tenant *carol = nullptr;
	must(xpfo_pool_create(&opts, &second));
	must(xpfo_tenant_create(second, nullptr, &carol));
	EXPECT_EQ(breaches({alice, carol}), 0);
	EXPECT_EQ(xpfo_pool_destroy(second), 0);
}

TEST_F(G3, ClosedOnlyGivesItUpAndKeepsG2)
{
	opts.isolation = XPFO_ISOLATE_CLOSED_ONLY;
	rebuild();
	char *theirs = fill(alloc_block(bob, 8), 8, 's');
	Actor other;
	must(other.enter(bob));
	must(xpfo_enter_timed(alice, 0));
	EXPECT_EQ(try_load(theirs), 's');
	other.leave();
	EXPECT_EQ(access_to(theirs), Access::none);
}

using G4 = Scene;

TEST_F(G4, NextTenantSeesZeros)
{
	for (const size_t size : {size_t{16}, size_t{3000}, 20 * page, 3 * MiB}) {
		for (int round = 0; round < 3; round++) {
			char *block = alloc_block(alice, size);
			{
				const Inside inside(alice);
				EXPECT_TRUE(all_bytes_are(block, size, 0)) << size;
			}
			fill(block, size, 's');
			must(xpfo_tenant_destroy(alice));
			alice = make_tenant();
		}
	}
}

// This holds the library to G4 even for frames that it would not hand out again for a long time.
TEST_F(G4, DestroyLeavesNothingInThePoolsFiles)
{
	fill(alloc_block(alice, 3000), 3000, 's');
	fill(alloc_pages(alice, 4 * page), 4 * page, 's');
	fill(give(alice, host_pages(page, 'h'), page), page, 's');
	ASSERT_GE(pool_memory(), 5 * page + 3000);
	must(xpfo_tenant_destroy(alice));
	EXPECT_EQ(pool_memory(), 0U);
}

TEST_F(G4, DestroyLeavesOnlyThePageThatWasTaken)
{
	char *pages = fill(alloc_pages(alice, 4 * page), 4 * page, 's');
	char *host = take(alice, pages + page, page);
	must(xpfo_tenant_destroy(alice));
	EXPECT_EQ(pool_memory(), page);
	EXPECT_TRUE(all_bytes_are(host, page, 's'));
}

TEST_F(G4, NextOwnerOfAHotTenantsFramesSeesZeros)
{
	hot_pages(alice, huge_page, 's');
	must(xpfo_tenant_destroy(alice));
	EXPECT_TRUE(holds(alloc_pages(make_tenant(), huge_page), huge_page, 0));
	EXPECT_TRUE(all_bytes_are(alloc_host(pool, huge_page), huge_page, 0));
}

TEST_F(G4, FreedPagesComeBackZeroed)
{
	for (int round = 0; round < 3; round++) {
		char *pages = alloc_pages(alice, 4 * page);
		EXPECT_TRUE(holds(pages, 4 * page, 0));
		must(xpfo_pages_free(alice, fill(pages, 4 * page, 's'), 4 * page));

		char *host = alloc_host(pool, 4 * page);
		EXPECT_TRUE(all_bytes_are(host, 4 * page, 0));
		memset(host, 'h', 4 * page);
		must(xpfo_host_free(pool, host, 4 * page));
	}
}

TEST_F(G4, PagesAreZeroedEvenAfterAnOverflowIntoThem)
{
	char *pages = alloc_pages(alice, 5 * page);
	must(xpfo_pages_free(alice, pages + page, 3 * page));
	must(xpfo_tenant_trim(alice));
	const Inside inside(alice);
	for (char *stray : {pages + page, pages + 5 * page})
		if (can_store(stray))
			store(stray, 's');
	for (int i = 0; i < 4; i++)
		EXPECT_TRUE(all_bytes_are(alloc_pages(alice, page), page, 0)) << i;
}

TEST_F(G4, HostPagesAreZeroedEvenAfterAWriteWhileFree)
{
	char *kept = alloc_host(pool, 4 * page);
	must(xpfo_host_free(pool, kept + page, 3 * page));
	if (can_store(kept + page))
		store(kept + page, 's');
	for (int i = 0; i < 4; i++)
		EXPECT_TRUE(all_bytes_are(alloc_host(pool, page), page, 0)) << i;
}

TEST_F(G4, NoReadableFreeFrameHoldsTenantData)
{
	char *freed = fill(alloc_pages(alice, page), page, 's');
	char *freed_gift = fill(give(alice, host_pages(page, 'h'), page), page, 's');
	char *destroyed = fill(alloc_block(bob, 64), 64, 's');
	char *const traces[] = {freed,     host_address(freed),    freed_gift, host_address(freed_gift),
	                        destroyed, host_address(destroyed)};
	must(xpfo_pages_free(alice, freed, page));
	must(xpfo_pages_free(alice, freed_gift, page));
	must(xpfo_tenant_destroy(bob));
	if (exposure() == XPFO_EXPOSURE_UNBOUNDED)
		must(xpfo_tenant_trim(alice)); // until then they are hers, and this policy shows all that is hers
	must(xpfo_sync(pool));

	xpfo_tenant *carol = make_tenant();
	alloc_block(carol, 64);
	const Inside inside(carol);
	for (char *trace : traces)
		EXPECT_NE(try_load(trace), 's');
}

TEST_F(G4, HostNeverReceivesATenantsBytes)
{
	must(xpfo_pages_free(alice, fill(give(alice, host_pages(8 * page, 'h'), 8 * page), 8 * page, 's'), 8 * page));
	must(xpfo_host_free(pool, take(alice, fill(alloc_pages(alice, page), page, 's'), page), page));
	fill(give(bob, host_pages(page, 'h'), page), page, 's');
	must(xpfo_tenant_destroy(bob));
	for (int i = 0; i < 16; i++)
		EXPECT_TRUE(all_bytes_are(alloc_host(pool, page), page, 0));
}
