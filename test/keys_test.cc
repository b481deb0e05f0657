// SPDX-License-Identifier: MIT
// XPFO_ISOLATE_THREADS: tenants in parallel, behind protection keys.
#include "scene.h"

#include <sys/mman.h>
#include <xpfo/fault.h>

static std::vector<int> take_every_key()
{
	std::vector<int> keys;
	for (int key; (key = pkey_alloc(0, PKEY_DISABLE_ACCESS)) >= 0;)
		keys.push_back(key);
	return keys;
}

TEST(NoKeys, ThreadIsolationIsRefused)
{
	IN_OWN_PROCESS();
	xpfo_pool_opts opts = lane_opts();
	xpfo_pool *pool = nullptr;
	opts.isolation = XPFO_ISOLATE_THREADS;
	opts.disabled_features = 1U << XPFO_FEATURE_KEYS;
	EXPECT_EQ(xpfo_pool_create(&opts, &pool), -EOPNOTSUPP);

	take_every_key();
	opts.disabled_features = 0;
	EXPECT_EQ(xpfo_pool_create(&opts, &pool), -EOPNOTSUPP);
	EXPECT_THAT(xpfo_last_error(), HasSubstr("key"));

	opts.isolation = XPFO_ISOLATE_TENANTS;
	EXPECT_EQ(xpfo_pool_create(&opts, &pool), 0);
	EXPECT_EQ(xpfo_pool_destroy(pool), 0);
}

class Keys : public Scene
{
protected:
	void SetUp() override
	{
		NEED_KEYS();
		opts.isolation = XPFO_ISOLATE_THREADS;
		opts.disabled_features &= ~(1U << XPFO_FEATURE_KEYS);
		with_keys(0);
	}

	void with_keys(unsigned count)
	{
		opts.max_keys = count;
		rebuild();
		hers = alloc_pages(alice, page);
		his = alloc_pages(bob, page);
	}

	char *hers = nullptr;
	char *his = nullptr;
};

TEST_F(Keys, TenantsRunInParallelAndOnlyTheirThreadsReachThem)
{
	Actor first, second;
	must(first.enter(alice, 0));
	must(second.enter(bob, 0));
	first.run([&] { EXPECT_TRUE(access_to(hers) == Access::read_write && access_to(his) == Access::none); });
	second.run([&] { EXPECT_TRUE(access_to(his) == Access::read_write && access_to(hers) == Access::none); });
	EXPECT_TRUE(access_to(hers) == Access::none && access_to(his) == Access::none);
	EXPECT_TRUE(stats_of(alice).has_key);
	EXPECT_EQ(xpfo_pool_feature(pool, XPFO_FEATURE_KEYS, nullptr), 0);
}

TEST_F(Keys, SwitchMakesNoSystemCall)
{
	Spy spy;
	const auto switches = [&] {
		for (char *addr : {hers, his, hers})
			must(xpfo_switch(xpfo_owner(addr))), store(addr);
		xpfo_leave();
	};
	spy.run(switches);
	EXPECT_THAT(spy.syscalls_of(switches), IsEmpty());
}

TEST_F(Keys, MemoryAddedLaterCarriesTheKey)
{
	Actor inside;
	must(inside.enter(alice));
	char *unprotected = alloc_pages(alice, page);
	must(xpfo_write_protect(alice, unprotected, page));
	must(xpfo_write_unprotect(alice, unprotected, page));
	for (char *addr : {unprotected, alloc_block(alice, 40 * MiB), give(alice, host_pages(page, 'h'), page)}) {
		inside.run([&] { EXPECT_EQ(access_to(addr), Access::read_write); });
		EXPECT_EQ(access_to(addr), Access::none);
	}
}

TEST_F(Keys, WindowCarriesTheKeyAndLosesItForTheHost)
{
	Actor mapper;
	mapper.run([&] { EXPECT_EQ(access_to(kmap(alice, hers, page)), Access::read_write); });
	EXPECT_TRUE(revoked(host_address(hers), page));
	mapper.run([&] { must(xpfo_kunmap(alice, hers, page)); });
	EXPECT_EQ(access_to(take(alice, hers, page)), Access::read_write);
}

TEST_F(Keys, TenantWaitsWhenEveryKeyIsInUse)
{
	with_keys(2);
	Actor first, second, third;
	must(first.enter(alice, 0));
	must(second.enter(bob, 0));
	third.queue_for(make_tenant());
	second.leave();
	EXPECT_EQ(third.finish(), 0);
	third.run([&] { EXPECT_TRUE(access_to(his) == Access::none && access_to(hers) == Access::none); });
	EXPECT_FALSE(stats_of(bob).has_key);
}

TEST_F(Keys, MoreTenantsAndThreadsThanKeys)
{
	with_keys(3);
	std::vector<char *> secrets(24);
	for (char *&secret : secrets)
		secret = alloc_pages(make_tenant(), page);
	in_parallel(8, [&](int thread) {
		std::mt19937 random = seeded(thread);
		for (int round = 0; round < 60; round++) {
			char *mine = secrets[random() % (round % 2 ? 3 : secrets.size())];
			const Inside inside(xpfo_owner(mine));
			for (char *secret : secrets)
				ASSERT_EQ(kernel_can_read(secret), secret == mine);
		}
	});
}

TEST_F(Keys, HotTenantKeepsItsKey)
{
	with_keys(2);
	must(xpfo_tenant_set_hot(alice, true));
	fill(hers, 1, 's');
	for (int i = 0; i < 10; i++)
		fill(alloc_block(make_tenant(), 1), 1, 's');
	EXPECT_TRUE(stats_of(alice).has_key);
}

TEST_F(Keys, NextHolderOfADestroyedTenantsKeyGetsNothingElse)
{
	with_keys(1);
	fill(hers, 1, 's');
	must(xpfo_tenant_destroy(alice));
	char *successor = alloc_pages(make_tenant(), page);
	EXPECT_EQ(access_inside(bob, successor), Access::none);
	EXPECT_EQ(access_inside(bob, hers), Access::none);
}

TEST_F(Keys, ThreadCreatedInsideKeepsRightsUntilItLeaves)
{
	with_keys(1);
	must(xpfo_enter(alice));
	Actor child;
	child.run([&] { EXPECT_TRUE(access_to(hers) == Access::read_write && !xpfo_current()); });
	child.leave();
	child.run([&] { EXPECT_EQ(access_to(hers), Access::none); });
	must(xpfo_switch(bob));
	child.run([&] { EXPECT_EQ(access_to(his), Access::none); });
}

TEST_F(Keys, EnteringDropsInheritedRights)
{
	must(xpfo_enter(alice));
	Actor child;
	must(child.enter(bob));
	child.run([&] { EXPECT_EQ(access_to(hers), Access::none); });
}

TEST_F(Keys, ThreadOlderThanThePoolHasNoRights)
{
	Actor elder;
	must(elder.enter(alice));
	elder.leave();
	with_keys(0);
	const Inside inside(alice);
	elder.run([&] { EXPECT_EQ(access_to(hers), Access::none); });
	must(elder.enter(bob));
	elder.run([&] { EXPECT_EQ(access_to(his), Access::read_write); });
}

TEST_F(Keys, AnotherLibrarysKeysAreLeftAlone)
{
	destroy_pool();
	std::vector<int> theirs = take_every_key();
	ASSERT_GE(theirs.size(), 4U) << "the last pool did not return its keys";
	ASSERT_EQ(pkey_free(theirs.back()), 0);
	theirs.pop_back();
	const int rights[] = {0, PKEY_DISABLE_WRITE, PKEY_DISABLE_ACCESS};
	for (size_t i = 0; i < 3; i++)
		pkey_set(theirs[i], rights[i]);
	const auto rights_kept = [&] {
		return pkey_get(theirs[0]) == rights[0] && pkey_get(theirs[1]) == rights[1] &&
		       pkey_get(theirs[2]) == rights[2];
	};

	with_keys(0);
	must(xpfo_enter(alice));
	EXPECT_TRUE(rights_kept());
	must(xpfo_switch(bob));
	EXPECT_TRUE(access_to(his) == Access::read_write && access_to(hers) == Access::none);
	xpfo_leave();
	EXPECT_TRUE(rights_kept());
	EXPECT_EQ(xpfo_call(alice, [](void *addr) { load(addr); }, his, nullptr), -EFAULT);
	EXPECT_TRUE(rights_kept()) << "after a guarded call was abandoned";
	destroy_pool();
	for (const int key : theirs)
		EXPECT_EQ(pkey_set(key, PKEY_DISABLE_ACCESS) + pkey_free(key), 0);
}
