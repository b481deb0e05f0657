// SPDX-License-Identifier: MIT
// The deferred policy's deadline. The clock stops at the deadline, so a late timer never fires, and a slow machine
// only takes longer to pass.
#include "clock.h"
#include "scene.h"

class Deadline : public SceneUnder<XPFO_POLICY_DEFERRED>
{
protected:
	// The default that the header promises.
	static constexpr uint64_t deadline = 10 * millisecond;

	void TearDown() override
	{
		advance_clock(0);
		destroy_pool();
	}

	// Returns the host view's address for a page that has just gone to alice.
	char *hand_over() { return host_address(give(alice, host_pages(page, 'h'), page)); }

	// Returns a page that was handed over and then stayed exposed for that much real time, or NULL. It tries more
	// than once, because a timer that was set for an earlier test's pool may still fire.
	char *still_exposed_after(uint64_t real_ns)
	{
		for (int tries = 0; tries < 3; tries++) {
			char *host = hand_over();
			std::this_thread::sleep_for(std::chrono::nanoseconds(real_ns));
			if (kernel_can_read(host))
				return host;
		}
		return nullptr;
	}

	static bool closes(char *host)
	{
		return eventually([=] { return !kernel_can_read(host); });
	}
};

// If the library came to use another clock, the rest would pass however late it was.
TEST_F(Deadline, RealTimeDoesNotCount)
{
	EXPECT_NE(still_exposed_after(5 * deadline), nullptr);
}

TEST_F(Deadline, TimerKeepsTheDefault)
{
	// The pauses leave the timer with nothing to do, for ever longer.
	for (const uint64_t pause : {uint64_t{0}, deadline / 3, deadline, 1000 * deadline}) {
		advance_clock(pause);
		char *host = hand_over();
		advance_clock(deadline);
		ASSERT_TRUE(closes(host)) << "after a pause of " << pause << " ns";
	}
}

TEST_F(Deadline, TimerKeepsTheOneThatThePoolAsksFor)
{
	for (const uint64_t asked : {deadline / 100, 100 * deadline}) {
		opts.deadline_ns = asked;
		rebuild();
		char *host = hand_over();
		advance_clock(asked);
		ASSERT_TRUE(closes(host)) << asked << " ns";
	}
}

TEST_F(Deadline, LaterHandOffsDoNotPutItOff)
{
	// Each has a thread of its own, so that only the timer can drain the first one's queue.
	Actor others[10];
	char *first = hand_over();
	for (Actor &other : others) {
		other.run([&] { hand_over(); });
		advance_clock(deadline / std::size(others));
	}
	EXPECT_TRUE(closes(first));
}

TEST_F(Deadline, AnotherPoolsLongerOneDoesNotPutItOff)
{
	xpfo_pool *other = nullptr;
	xpfo_tenant *carol = nullptr;
	opts.deadline_ns = never;
	must(xpfo_pool_create(&opts, &other));
	must(xpfo_tenant_create(other, nullptr, &carol));
	Actor giver;
	giver.run([&] { give(carol, alloc_host(other, page), page); });
	char *host = hand_over();
	advance_clock(deadline);
	EXPECT_TRUE(closes(host));
	EXPECT_EQ(xpfo_pool_destroy(other), 0);
}

TEST_F(Deadline, BusyThreadKeepsItWhenTheTimerIsStarved)
{
	constexpr size_t steps = 10;
	opts.ceiling_bytes = GiB;
	rebuild();
	char *more = host_pages(steps * page, 'h');
	char *host = still_exposed_after(0);
	ASSERT_NE(host, nullptr) << "nothing is queued, so this test would prove nothing";
	for (size_t step = 0; step < steps; step++) {
		advance_own_clock(deadline / steps);
		give(alice, more + step * page, page);
	}
	EXPECT_EQ(access_to(host), Access::none);
}
