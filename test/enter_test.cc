// SPDX-License-Identifier: MIT
// Entering and leaving, waiting in turn, and retiring.
#include "scene.h"

#include <ucontext.h>

using Enter = Scene;

TEST_F(Enter, TracksTheCurrentTenant)
{
	char *mine = alloc_block(alice, 8);
	xpfo_leave();
	EXPECT_EQ(xpfo_current(), nullptr);
	EXPECT_EQ(xpfo_enter(alice), 0);
	EXPECT_EQ(xpfo_enter(alice), -EALREADY);
	EXPECT_EQ(xpfo_enter_timed(bob, 0), -EALREADY);
	EXPECT_EQ(xpfo_current(), alice);
	Actor().run([] { EXPECT_EQ(xpfo_current(), nullptr); });

	EXPECT_EQ(xpfo_switch(bob), 0);
	EXPECT_EQ(xpfo_current(), bob);
	EXPECT_EQ(access_to(mine), Access::none);
	EXPECT_EQ(xpfo_switch(nullptr), 0);
	EXPECT_EQ(xpfo_current(), nullptr);
}

TEST_F(Enter, FailedSwitchLeavesTheThreadInNoTenant)
{
	char *mine = alloc_block(alice, 8);
	must(xpfo_tenant_retire(bob, 0));
	must(xpfo_enter(alice));
	EXPECT_EQ(xpfo_switch(bob), -ECANCELED);
	EXPECT_EQ(xpfo_current(), nullptr);
	EXPECT_EQ(access_to(mine), Access::none);
}

TEST_F(Enter, IsCounted)
{
	alloc_block(alice, 8);
	Actor other;
	must(xpfo_enter(alice));
	must(other.enter(alice));
	const xpfo_tenant_stats stats = stats_of(alice);
	EXPECT_EQ(stats.enters, 2U);
	EXPECT_EQ(stats.opens, 1U);
	EXPECT_EQ(stats.threads, 2U);
	EXPECT_EQ(stats.waits, 0U);
	other.leave();
	xpfo_leave();
	must(xpfo_tenant_destroy(alice));
	EXPECT_EQ(stats_of(pool).enters, 2U);
	EXPECT_EQ(stats_of(pool).opens, 1U);
}

TEST_F(Enter, ThreadThatExitsLeaves)
{
	char *secret = alloc_block(alice, 8);
	must(Actor().enter(alice));
	EXPECT_EQ(access_to(secret), Access::none);
	EXPECT_EQ(stats_of(alice).threads, 0U);
	EXPECT_EQ(xpfo_enter_timed(bob, 0), 0);
}

TEST_F(Enter, NoCallIsACancellationPointAndACancelledThreadLeaves)
{
	char *secret = alloc_pages(alice, page);
	std::atomic<bool> reached_the_end = false;
	std::thread([&] {
		pthread_cancel(pthread_self());
		char byte;
		xpfo_pool *other = nullptr;
		must(xpfo_pool_create(&opts, &other));
		must(xpfo_pool_destroy(other));
		must(xpfo_copy_from(alice, &byte, secret, 1));
		must(xpfo_copy_to(alice, secret, &byte, 1));
		must(xpfo_pages_free(alice, give(alice, host_pages(page, 'h'), page), page));
		must(xpfo_sync(pool));
		hot_pages(bob, MiB, 's');
		must(xpfo_tenant_trim(alice));
		must(xpfo_tenant_destroy(bob));
		must(xpfo_enter(alice));
		reached_the_end = true;
		pthread_testcancel();
		ADD_FAILURE() << "the cancellation was lost";
	}).join();
	EXPECT_TRUE(reached_the_end);
	EXPECT_EQ(access_to(secret), Access::none);
	EXPECT_EQ(stats_of(alice).threads, 0U);
}

TEST_F(Enter, FiberResumesOnAnotherThread)
{
	SKIP_UNLESS(!under_sanitizer, "sanitizers must be told of each swapcontext");
	static ucontext_t fiber, scheduler;
	static char *block;
	std::vector<char> stack(256 * KiB);
	ASSERT_EQ(getcontext(&fiber), 0);
	fiber.uc_stack = {stack.data(), 0, stack.size()};
	fiber.uc_link = &scheduler;
	const auto body = [] {
		block = static_cast<char *>(memset(xpfo_malloc(8), 'f', 8));
		xpfo_tenant *home = xpfo_current();
		must(xpfo_switch(nullptr));
		swapcontext(&fiber, &scheduler);
		must(xpfo_switch(home));
		EXPECT_EQ(*block, 'f');
		xpfo_free(block);
		xpfo_leave();
	};
	makecontext(&fiber, body, 0);

	must(xpfo_enter(alice));
	swapcontext(&scheduler, &fiber);
	EXPECT_EQ(access_to(block), Access::none);
	Actor().run([] { swapcontext(&scheduler, &fiber); });
	EXPECT_EQ(stats_of(alice).heap_bytes, 0U);
}

// Room for one open tenant: the gang, or a single protection key.
class Gang : public Scene
{
	void SetUp() override
	{
		SKIP_UNLESS(opts.isolation != XPFO_ISOLATE_CLOSED_ONLY, "nobody waits in this mode");
		opts.max_keys = 1;
		rebuild();
	}
};

TEST_F(Gang, SecondTenantWaitsForTheFirstToClose)
{
	char *theirs = alloc_block(bob, 8);
	Actor waiter;
	must(xpfo_enter(alice));
	EXPECT_FALSE(xpfo_contended());
	waiter.queue_for(bob);
	EXPECT_TRUE(xpfo_contended());
	EXPECT_EQ(access_to(theirs), Access::none);
	EXPECT_EQ(xpfo_tenant_destroy(bob), -EBUSY);
	std::this_thread::sleep_for(2ms);
	EXPECT_FALSE(waiter.finished());

	xpfo_leave();
	EXPECT_EQ(waiter.finish(), 0);
	EXPECT_FALSE(xpfo_contended());
	const xpfo_tenant_stats stats = stats_of(bob);
	EXPECT_EQ(stats.waits, 1U);
	EXPECT_EQ(stats.waiters, 0U);
	EXPECT_GE(stats.wait_ns, 2 * millisecond);
	EXPECT_EQ(stats.max_wait_ns, stats.wait_ns);
	EXPECT_EQ(stats_of(pool).waits, 1U);
	EXPECT_EQ(stats_of(pool).max_wait_ns, stats.wait_ns);
}

TEST_F(Gang, TimedEnterGivesUpAndLeavesNoTrace)
{
	Actor holder;
	must(holder.enter(alice));
	EXPECT_EQ(xpfo_enter_timed(bob, 0), -ETIMEDOUT);
	const auto start = std::chrono::steady_clock::now();
	EXPECT_EQ(xpfo_enter_timed(bob, 3 * millisecond), -ETIMEDOUT);
	EXPECT_GE(std::chrono::steady_clock::now() - start, 3ms);
	EXPECT_EQ(xpfo_current(), nullptr);
	EXPECT_FALSE(xpfo_contended());
	EXPECT_EQ(xpfo_enter_timed(alice, 0), 0);
	EXPECT_EQ(xpfo_tenant_destroy(bob), 0);
}

TEST_F(Gang, HugeTimeoutDoesNotWrapAround)
{
	Actor waiter;
	must(xpfo_enter(alice));
	waiter.start([&] { return xpfo_enter_timed(bob, XPFO_FOREVER - 1); });
	EXPECT_TRUE(eventually(xpfo_contended));
	xpfo_leave();
	EXPECT_EQ(waiter.finish(), 0);
}

TEST_F(Gang, WaitersAreServedInTurn)
{
	Actor waiters[4];
	must(xpfo_enter(alice));
	for (Actor &waiter : waiters)
		waiter.queue_for(make_tenant());
	std::this_thread::sleep_for(2ms);
	xpfo_leave();
	for (Actor &waiter : waiters) {
		ASSERT_TRUE(eventually([&] { return waiter.finished(); }));
		EXPECT_EQ(waiter.finish(), 0);
		waiter.leave();
	}
}

TEST_F(Gang, WaitersForOneTenantGoInTogether)
{
	Actor waiters[3];
	must(xpfo_enter(alice));
	for (Actor &waiter : waiters)
		waiter.queue_for(bob);
	xpfo_leave();
	for (Actor &waiter : waiters)
		EXPECT_EQ(waiter.finish(), 0);
	EXPECT_EQ(stats_of(bob).threads, 3U);
}

TEST_F(Gang, NewcomersJoinOnlyWithinTheSlice)
{
	for (const unsigned long long slice : {never, millisecond}) {
		opts.slice_ns = slice;
		rebuild();
		Actor waiter;
		must(xpfo_enter(alice));
		waiter.queue_for(bob);
		std::this_thread::sleep_for(2ms);
		const int expected = slice == never ? 0 : -ETIMEDOUT;
		EXPECT_TRUE(eventually([&] { return Actor().enter(alice, 0) == expected; }));
		xpfo_leave();
		EXPECT_EQ(waiter.finish(), 0);
	}
}

TEST_F(Gang, BusyTenantCannotStarveAnother)
{
	const auto hog = [&] {
		const Inside inside(alice);
		std::this_thread::sleep_for(100us);
	};
	const std::jthread hogs[] = {repeat_in_background(hog), repeat_in_background(hog), repeat_in_background(hog)};
	for (int round = 0; round < 10; round++) {
		ASSERT_TRUE(eventually([&] { return stats_of(alice).threads > 0; }));
		ASSERT_EQ(xpfo_enter_timed(bob, patience), 0);
		xpfo_leave();
	}
}

TEST_F(Gang, LongWorkLetsOthersIn)
{
	Actor other;
	must(xpfo_enter(alice));
	other.start([&] { return xpfo_enter(bob) + xpfo_switch(nullptr); });
	EXPECT_TRUE(eventually([&] {
		if (xpfo_contended())
			must(xpfo_switch(xpfo_current()));
		return other.finished();
	}));
	EXPECT_EQ(xpfo_current(), alice);
	EXPECT_EQ(other.finish(), 0);
}

TEST_F(Gang, WindowCountsAsBeingInside)
{
	char *pages = alloc_pages(alice, page);
	Actor mapper;
	must(xpfo_enter(bob));
	mapper.start([&] { return kmap(alice, pages, page) == nullptr; });
	EXPECT_TRUE(eventually(xpfo_contended));
	EXPECT_TRUE(revoked(host_address(pages), page));
	xpfo_leave();
	EXPECT_EQ(mapper.finish(), 0);
	EXPECT_EQ(xpfo_enter_timed(bob, 0), -ETIMEDOUT);
	mapper.run([&] { must(xpfo_kunmap(alice, pages, page)); });
	EXPECT_EQ(xpfo_enter_timed(bob, 0), 0);
}

TEST_F(Gang, NoOtherCallWaits)
{
	Actor holder;
	must(holder.enter(alice));
	char *pages = give(bob, host_pages(page, 'h'), page);
	EXPECT_EQ(xpfo_copy_to(bob, pages, "x", 1), 0);
	EXPECT_EQ(xpfo_write_protect(bob, pages, page), 0);
	EXPECT_EQ(*take(bob, pages, page), 'x');
	EXPECT_EQ(xpfo_tenant_free(bob, alloc_block(bob, 8)), 0);
	EXPECT_EQ(xpfo_tenant_trim(bob), 0);
	EXPECT_EQ(xpfo_sync(pool), 0);
	EXPECT_EQ(xpfo_tenant_destroy(bob), 0);
	EXPECT_EQ(stats_of(pool).waits, 0U);
}

TEST_F(Gang, TimeoutsRacingWithTurnsLoseNoWakeUp)
{
	xpfo_tenant *const tenants[] = {alice, bob, make_tenant()};
	std::atomic<int> inside[3] = {};
	in_parallel(6, [&](int thread) {
		std::mt19937 random = seeded(thread);
		for (int round = 0; round < 200; round++) {
			const size_t pick = random() % 3;
			const int result =
				xpfo_enter_timed(tenants[pick], thread < 3 ? XPFO_FOREVER : random() % 50'000);
			if (result == -ETIMEDOUT && thread >= 3)
				continue;
			ASSERT_EQ(result, 0);
			inside[pick]++;
			EXPECT_EQ(inside[(pick + 1) % 3] + inside[(pick + 2) % 3], 0);
			inside[pick]--;
			xpfo_leave();
		}
	});
	EXPECT_FALSE(xpfo_contended());
}

TEST_F(Gang, RetiringTurnsAwayThoseWhoWait)
{
	Actor waiter, next;
	must(xpfo_enter(alice));
	waiter.queue_for(bob);
	next.queue_for(make_tenant());
	EXPECT_EQ(xpfo_tenant_retire(bob, patience), 0);
	EXPECT_EQ(xpfo_tenant_destroy(bob), 0);
	EXPECT_EQ(waiter.finish(), -ECANCELED);
	xpfo_leave();
	EXPECT_EQ(next.finish(), 0);
}

using Retire = Scene;

TEST_F(Retire, RefusesNewcomersAndWaitsForTheRest)
{
	char *pages = fill(alloc_pages(alice, page), page, 's');
	void *out;
	Actor worker, retirer;
	must(worker.enter(alice));
	EXPECT_EQ(xpfo_tenant_destroy(alice), -EBUSY);
	EXPECT_EQ(xpfo_pool_destroy(pool), -EBUSY);
	EXPECT_FALSE(stats_of(alice).retired);

	EXPECT_EQ(xpfo_tenant_retire(alice, 0), -ETIMEDOUT);
	EXPECT_EQ(xpfo_tenant_retire(alice, millisecond), -ETIMEDOUT);
	EXPECT_TRUE(stats_of(alice).retired);
	EXPECT_EQ(xpfo_enter(alice), -ECANCELED);
	EXPECT_EQ(xpfo_kmap(alice, pages, page, &out), -ECANCELED);

	retirer.start([&] { return xpfo_tenant_retire(alice, XPFO_FOREVER); });
	worker.run([&] {
		EXPECT_NE(xpfo_malloc(8), nullptr);
		EXPECT_EQ(*kmap(alice, pages, page), 's');
		must(xpfo_kunmap(alice, pages, page));
	});
	EXPECT_FALSE(retirer.finished());
	worker.leave();
	EXPECT_EQ(retirer.finish(), 0);
	EXPECT_EQ(xpfo_tenant_destroy(alice), 0);
}

TEST_F(Retire, LastThreadOutMayDestroyWhileAnotherWaits)
{
	Actor retirer;
	must(xpfo_enter(alice));
	retirer.start([&] { return xpfo_tenant_retire(alice, XPFO_FOREVER); });
	EXPECT_TRUE(eventually([&] { return stats_of(alice).retired; }));
	destroy_pool();
	EXPECT_THAT(retirer.finish(), testing::AnyOf(0, -ESTALE));
}

TEST_F(Retire, FromInsideIsADeadlockButRetires)
{
	must(xpfo_enter(alice));
	EXPECT_EQ(xpfo_tenant_retire(alice, XPFO_FOREVER), -EDEADLK);
	EXPECT_EQ(xpfo_switch(alice), -ECANCELED);
}

TEST_F(Retire, RefusedPoolDestroyLeavesEveryTenantUsable)
{
	must(xpfo_enter(bob));
	EXPECT_EQ(xpfo_pool_destroy(pool), -EBUSY);
	EXPECT_EQ(xpfo_switch(alice), 0);
	EXPECT_EQ(xpfo_pool_destroy(pool), -EBUSY);
	EXPECT_EQ(xpfo_switch(bob), 0);
}

TEST_F(Retire, DestroysATenantUnderLoad)
{
	for (int round = 0; round < 10; round++) {
		xpfo_tenant *tenant = xpfo_tenant_ref(make_tenant());
		in_parallel(4, [&](int thread) {
			if (thread == 0) {
				EXPECT_TRUE(eventually([&] { return stats_of(tenant).enters > 20; }));
				EXPECT_EQ(xpfo_tenant_retire(tenant, patience), 0);
				EXPECT_EQ(xpfo_tenant_destroy(tenant), 0);
				return;
			}
			int result;
			while ((result = xpfo_switch(tenant)) == 0) {
				xpfo_free(memset(xpfo_malloc(100), 's', 100));
				must(xpfo_switch(thread == 1 ? bob : nullptr));
				std::this_thread::yield();
			}
			EXPECT_THAT(result, testing::AnyOf(-ECANCELED, -ESTALE));
		});
		xpfo_tenant_unref(tenant);
	}
}
