// SPDX-License-Identifier: MIT
// Batching: grouping, order, the bound on waiting, the descriptor, and that every item is called exactly once.
#include "support/harness.h"

#include <poll.h>
#include <random>
#include <xpfo/batch.h>
#include <xpfo/fault.h>

namespace
{

class Batch : public PoolTest
{
protected:
	using Log = std::vector<std::string>;

	void SetUp() override
	{
		PoolTest::SetUp();
		a = make_tenant("a");
		b = make_tenant("b");
		remake_batch();
	}

	void TearDown() override
	{
		EXPECT_EQ(xpfo_batch_destroy(batch), 0);
		PoolTest::TearDown();
	}

	void destroy_batch()
	{
		must(xpfo_batch_destroy(batch));
		batch = nullptr;
	}

	void remake_batch()
	{
		destroy_batch();
		must(xpfo_batch_create(&settings, &batch));
	}

	int try_add(xpfo_tenant *tenant, std::function<void(int)> fn)
	{
		auto item = std::make_unique<std::function<void(int)>>(std::move(fn));
		auto call = [](void *arg, int error) {
			(*std::unique_ptr<std::function<void(int)>>(static_cast<std::function<void(int)> *>(arg)))(
				error);
		};
		int result = xpfo_batch_add(batch, tenant, call, item.get());
		if (result == 0)
			std::ignore = item.release();
		return result;
	}

	void add(xpfo_tenant *tenant, std::function<void(int)> fn) { must(try_add(tenant, std::move(fn))); }

	// An item that logs where it ran, or why it did not, and then its label.
	void add(xpfo_tenant *tenant, const char *label)
	{
		add(tenant, [=, this](int error) {
			EXPECT_EQ(xpfo_current(), error ? nullptr : tenant);
			log.push_back(std::string(error ? strerrorname_np(-error) : xpfo_tenant_name(tenant)) + label);
		});
	}

	Log run()
	{
		must(xpfo_batch_run(batch));
		EXPECT_EQ(xpfo_current(), nullptr);
		return std::exchange(log, {});
	}

	bool readable(int timeout_ms = 0)
	{
		pollfd fd = {xpfo_batch_fd(batch), POLLIN, 0};
		return poll(&fd, 1, timeout_ms) == 1 && fd.revents == POLLIN;
	}

	xpfo_batch_opts settings = {sizeof(settings), 0, XPFO_FOREVER, 0, 0};
	xpfo_batch *batch = nullptr;
	xpfo_tenant *a = nullptr, *b = nullptr;
	Log log;
};

TEST_F(Batch, ItemsOfATenantShareOneSwitchAndKeepTheirOrder)
{
	add(b, "1");
	add(a, "2");
	add(b, "3");
	add(a, "4");
	EXPECT_EQ(xpfo_batch_pending(batch), 4U);
	EXPECT_EQ(run(), (Log{"b1", "b3", "a2", "a4"}));
	EXPECT_EQ(xpfo_batch_pending(batch), 0U);
	EXPECT_EQ(stats_of(pool).enters, 2U);
	EXPECT_EQ(run(), Log{});
}

TEST_F(Batch, AnItemReachesItsTenantAlone)
{
	char *mine = alloc_block(a, 8), *other = alloc_block(b, 8);
	add(b, "1");
	add(a, [&](int) {
		EXPECT_EQ(access_to(mine), Access::read_write);
		EXPECT_EQ(access_to(other), Access::none);
		log.emplace_back("probed");
	});
	EXPECT_EQ(run(), (Log{"b1", "probed"}));
	EXPECT_EQ(access_to(mine), Access::none);
}

TEST_F(Batch, AFloodCostsAnotherTenantOneTurn)
{
	settings.turn_ns = 1;
	remake_batch();
	for (int i = 0; i < 100; i++)
		add(a, [&, i](int) {
			usleep(1);
			log.push_back(std::to_string(i));
		});
	add(b, "1");
	EXPECT_EQ(run(), (Log{"0", "b1"}));
	EXPECT_TRUE(readable());
	add(b, "2");
	add(a, "last");
	EXPECT_EQ(run(), (Log{"1", "b2"}));
	for (int i = 2; i < 100; i++)
		ASSERT_EQ(run(), Log{std::to_string(i)});
	EXPECT_EQ(run(), Log{"alast"});
}

TEST_F(Batch, AnItemThatQueuesMoreDoesNotKeepTheLoop)
{
	add(a, [&](int) { add(a, "again"); });
	EXPECT_EQ(run(), Log{});
	EXPECT_TRUE(readable());
	EXPECT_EQ(run(), Log{"aagain"});
}

TEST_F(Batch, TheDescriptorIsReadableWhileItemsWait)
{
	EXPECT_FALSE(readable());
	Actor().run([&] { add(a, "1"); });
	EXPECT_TRUE(readable());
	EXPECT_EQ(run(), Log{"a1"});
	EXPECT_FALSE(readable());
}

TEST_F(Batch, ADelayHoldsBackTheDescriptorAndNotARun)
{
	settings.delay_ns = XPFO_FOREVER;
	remake_batch();
	add(a, [&](int) { add(a, "leftover"); });
	EXPECT_FALSE(readable(2));
	EXPECT_EQ(run(), Log{});
	EXPECT_TRUE(readable(20000));
	EXPECT_EQ(run(), Log{"aleftover"});

	settings.delay_ns = 2'000'000;
	remake_batch();
	auto start = std::chrono::steady_clock::now();
	add(a, "1");
	EXPECT_TRUE(readable(20000));
	EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::milliseconds(2));
	EXPECT_EQ(run(), Log{"a1"});
	EXPECT_FALSE(readable());
}

TEST_F(Batch, ItemsOfARetiredOrDestroyedTenantAreTold)
{
	xpfo_tenant *c = make_tenant("c");
	add(a, "1");
	add(a, "2");
	add(b, "3");
	add(c, "4");
	must(xpfo_tenant_retire(a, 0));
	must(xpfo_tenant_destroy(b));
	EXPECT_EQ(run(), (Log{"ECANCELED1", "ECANCELED2", "ESTALE3", "c4"}));
}

TEST_F(Batch, ItemsOutliveTheirPool)
{
	add(a, "1");
	destroy_pool();
	EXPECT_EQ(run(), Log{"ESTALE1"});
}

TEST_F(Batch, AViolationCancelsTheRestOfThatTenantsTurn)
{
	char *secret = alloc_block(b, 8);
	add(a, [&](int) {
		EXPECT_EQ(xpfo_call(
				  a, [](void *addr) { *static_cast<volatile char *>(addr) = 1; }, secret, nullptr),
		          -EFAULT);
	});
	add(a, "1");
	add(b, "2");
	EXPECT_EQ(run(), (Log{"ECANCELED1", "b2"}));
}

TEST_F(Batch, AnItemThatWandersOffDoesNotTakeTheNextAlong)
{
	settings.flags = XPFO_CALL_SHARED_STACK;
	remake_batch();
	add(a, [&](int) { must(xpfo_switch(b)); });
	add(a, "1");
	add(a, [&](int) { xpfo_leave(); });
	add(a, "2");
	EXPECT_EQ(run(), (Log{"a1", "a2"}));
}

TEST_F(Batch, AFailedEnterIsPassedOn)
{
	char *pages = alloc_pages(b, page);
	kmap(b, pages, page);
	add(a, "1");
	EXPECT_EQ(run(), Log{"EDEADLK1"});
	must(xpfo_kunmap(b, pages, page));
}

TEST_F(Batch, DestroyTellsEveryItemAndTakesNoMore)
{
	add(a, "1");
	add(b, [&](int) {
		EXPECT_EQ(try_add(a, [](int) { ADD_FAILURE(); }), -ESHUTDOWN);
		EXPECT_EQ(xpfo_batch_destroy(batch), -EBUSY);
	});
	add(b, "2");
	size_t descriptors = open_descriptors();
	destroy_batch();
	EXPECT_EQ(log, (Log{"ESHUTDOWN1", "ESHUTDOWN2"}));
	EXPECT_EQ(open_descriptors(), descriptors - 1);
}

TEST_F(Batch, AFullBatchRefusesUntilItHasRun)
{
	settings.max_items = 1;
	remake_batch();
	add(a, "1");
	EXPECT_EQ(try_add(b, [](int) { ADD_FAILURE(); }), -EAGAIN);
	EXPECT_THAT(xpfo_last_error(), testing::HasSubstr("max_items"));
	EXPECT_EQ(run(), Log{"a1"});
	add(b, "2");
	EXPECT_EQ(run(), Log{"b2"});
}

TEST_F(Batch, MisuseIsRefused)
{
	xpfo_batch *unused = nullptr;
	settings.size = 1;
	EXPECT_EQ(xpfo_batch_create(&settings, &unused), -EINVAL);
	EXPECT_EQ(xpfo_batch_create(nullptr, nullptr), -EINVAL);
	EXPECT_EQ(xpfo_batch_add(batch, a, nullptr, nullptr), -EINVAL);
	EXPECT_EQ(try_add(nullptr, [](int) {}), -EINVAL);
	EXPECT_EQ(xpfo_batch_run(nullptr), -EINVAL);
	EXPECT_EQ(xpfo_batch_fd(nullptr), -EINVAL);
	add(a, [&](int) {
		EXPECT_EQ(xpfo_batch_run(batch), -EALREADY);
		EXPECT_EQ(xpfo_batch_destroy(batch), -EBUSY);
	});
	add(a, "1");
	EXPECT_EQ(run(), Log{"a1"});
}

TEST_F(Batch, AChildOfForkCannotDisturbIt)
{
	add(a, "1");
	EXPECT_EQ(status_of_fork([&] {
			  EXPECT_EQ(try_add(a, [](int) {}), -ESTALE);
			  EXPECT_EQ(xpfo_batch_run(batch), -ESTALE);
			  EXPECT_EQ(xpfo_batch_fd(batch), -ESTALE);
			  remake_batch();
			  EXPECT_EQ(run(), Log{});
		  }),
	          0);
	EXPECT_TRUE(readable());
	EXPECT_EQ(run(), Log{"a1"});
}

// The counters are plain, so ThreadSanitizer also sees two turns of one tenant that overlap.
TEST_F(Batch, ManyThreadsAddAndRunWithNothingLostOrReordered)
{
	constexpr int producers = 3, runners = 2, tenants = 100, each = 1500;
	settings.turn_ns = 2000;
	remake_batch();
	std::vector<xpfo_tenant *> all(tenants);
	for (auto &tenant : all)
		tenant = make_tenant();
	int sent[producers][tenants] = {}, seen[producers][tenants] = {};
	std::atomic<int> left = producers * each;

	in_parallel(producers + runners, [&](int me) {
		std::minstd_rand random(me + 1);
		for (int i = 0; me < producers && i < each; i++) {
			size_t t = random() % (i % 2 ? tenants : 3);
			add(all[t], [&, me, t, number = sent[me][t]++](int error) {
				EXPECT_TRUE(error == 0 && xpfo_current() == all[t]);
				EXPECT_EQ(seen[me][t]++, number);
				left--;
			});
		}
		while (me >= producers && left > 0)
			if (readable(1))
				must(xpfo_batch_run(batch));
	});
	EXPECT_EQ(memcmp(sent, seen, sizeof(sent)), 0);
	EXPECT_EQ(xpfo_batch_pending(batch), 0U);
	EXPECT_FALSE(readable());
}

} // namespace
