// SPDX-License-Identifier: MIT
// Pages, host pages, give and take, and the copies.
#include "scene.h"

#include <sys/mman.h>

using Pages = Scene;

TEST_F(Pages, AreWholeAndCountedExactly)
{
	char *pages = alloc_pages(alice, 5 * page);
	alloc_host(pool, 3 * page);
	EXPECT_EQ(page_of(pages), pages);
	EXPECT_EQ(access_inside(alice, pages, 5 * page), Access::read_write);
	EXPECT_EQ(stats_of(alice).bytes, 5 * page);
	EXPECT_EQ(stats_of(alice).heap_bytes, 0U);

	must(xpfo_pages_free(alice, pages + page, 2 * page));
	EXPECT_EQ(stats_of(alice).bytes, 3 * page);
	EXPECT_EQ(stats_of(alice).peak_bytes, 5 * page);
	const xpfo_pool_stats stats = stats_of(pool);
	EXPECT_EQ(stats.tenant_bytes, 3 * page);
	EXPECT_EQ(stats.host_bytes, 3 * page);
	EXPECT_EQ(stats.bytes, 6 * page + stats.cached_bytes);
}

TEST_F(Pages, AnyPartCanBeFreedOnce)
{
	char *pages = fill(alloc_pages(alice, 4 * page), 4 * page, 's');
	EXPECT_EQ(xpfo_pages_free(alice, pages + page, page), 0);
	EXPECT_EQ(xpfo_pages_free(alice, pages + page, page), -EINVAL);
	EXPECT_EQ(xpfo_pages_free(alice, pages, 4 * page), -EINVAL);
	must(xpfo_tenant_trim(alice));
	EXPECT_TRUE(holds(pages, page, 's') && holds(pages + 2 * page, 2 * page, 's'));
	EXPECT_EQ(xpfo_pages_free(alice, pages + 2 * page, 2 * page), 0);
	EXPECT_EQ(xpfo_pages_free(alice, pages, page), 0);
}

TEST_F(Pages, BadRangesAreRefusedAndChangeNothing)
{
	char *pages = fill(alloc_pages(alice, 2 * page), 2 * page, 's');
	char *host = host_pages(2 * page, 'h');
	char *theirs = alloc_pages(bob, page);
	char *heap = page_of(alloc_block(alice, MiB) + page);
	const size_t bytes = stats_of(alice).bytes;
	const size_t wraps = 0 - page;
	void *out = nullptr;

	const std::pair<char *, size_t> not_pages[] = {{pages, 0},        {pages, page + 1}, {pages + 1, page},
	                                               {pages, 3 * page}, {pages, wraps},    {theirs, page},
	                                               {host, page},      {nullptr, page},   {page_of(&out), page}};
	for (const auto &[addr, len] : not_pages) {
		SCOPED_TRACE(testing::Message() << static_cast<void *>(addr) << " + " << len);
		EXPECT_EQ(xpfo_pages_free(alice, addr, len), -EINVAL);
		EXPECT_EQ(xpfo_pages_discard(alice, addr, len), -EINVAL);
		EXPECT_EQ(xpfo_take(alice, addr, len, &out), -EINVAL);
		EXPECT_EQ(xpfo_write_protect(alice, addr, len), -EINVAL);
		EXPECT_EQ(xpfo_write_unprotect(alice, addr, len), -EINVAL);
		if (len != 3 * page) { // the heap may come next, and a window may cover that
			EXPECT_EQ(xpfo_kmap(alice, addr, len, &out), -EINVAL);
		}
	}
	EXPECT_EQ(xpfo_pages_free(alice, heap, page), -EINVAL);
	EXPECT_EQ(xpfo_pages_discard(alice, heap, page), -EINVAL);
	EXPECT_EQ(xpfo_take(alice, heap, page, &out), -EINVAL);
	EXPECT_EQ(xpfo_write_protect(alice, heap, page), -EINVAL);

	const std::pair<char *, size_t> not_host[] = {
		{host, 0},     {host, page - 1}, {host + 8, page},      {host, 3 * page},           {host, wraps},
		{pages, page}, {nullptr, page},  {page_of(&out), page}, {host_address(pages), page}};
	for (const auto &[addr, len] : not_host) {
		SCOPED_TRACE(testing::Message() << static_cast<void *>(addr) << " + " << len);
		EXPECT_EQ(xpfo_host_free(pool, addr, len), -EINVAL);
		EXPECT_EQ(xpfo_give(alice, addr, len, &out), -EINVAL);
	}
	for (const size_t len : {size_t{0}, size_t{1}, page + 1}) {
		EXPECT_EQ(xpfo_pages_alloc(alice, len, &out), -EINVAL);
		EXPECT_EQ(xpfo_host_alloc(pool, len, &out), -EINVAL);
	}

	EXPECT_EQ(out, nullptr);
	EXPECT_EQ(stats_of(alice).bytes, bytes);
	EXPECT_TRUE(holds(pages, 2 * page, 's'));
	EXPECT_TRUE(all_bytes_are(host, 2 * page, 'h'));
}

TEST_F(Pages, DiscardZeroesAndKeepsThem)
{
	for (char *pages : {alloc_pages(alice, 4 * page), give(bob, host_pages(4 * page, 'h'), 4 * page)}) {
		xpfo_tenant *owner = xpfo_owner(fill(pages, 4 * page, 's'));
		const size_t resident = pool_memory();
		EXPECT_EQ(xpfo_pages_discard(owner, pages + page, 2 * page), 0);
		EXPECT_EQ(pool_memory(), resident - 2 * page);
		EXPECT_EQ(stats_of(owner).bytes, 4 * page);
		EXPECT_TRUE(holds(pages + page, 2 * page, 0));

		must(xpfo_write_protect(owner, pages + 3 * page, page));
		EXPECT_EQ(xpfo_pages_discard(owner, pages, 4 * page), -EFAULT);
		EXPECT_TRUE(holds(pages, page, 's') && holds(pages + 3 * page, page, 's'));
	}
}

TEST_F(Pages, HostPagesAreSharedAndReturnWhenFreed)
{
	char *host = host_pages(4 * page, 'h');
	EXPECT_EQ(xpfo_owner(host), nullptr);
	EXPECT_EQ(access_inside(alice, host, 4 * page), Access::read_write);
	EXPECT_EQ(xpfo_host_free(pool, host + page, 2 * page), 0);
	EXPECT_EQ(xpfo_host_free(pool, host + page, page), -EINVAL);
	EXPECT_EQ(stats_of(pool).host_bytes, 2 * page);
	EXPECT_EQ(pool_memory(), 2 * page);
	EXPECT_TRUE(all_bytes_are(host, page, 'h') && all_bytes_are(host + 3 * page, page, 'h'));
}

TEST_F(Pages, OwnerAndHostAddress)
{
	char *pages = alloc_pages(alice, 2 * page);
	EXPECT_EQ(xpfo_owner(pages + 2 * page - 1), alice);
	EXPECT_EQ(xpfo_owner(alloc_block(bob, 1)), bob);
	EXPECT_EQ(host_address(pages + page + 5), host_address(pages) + page + 5);
	for (const void *addr : std::initializer_list<const void *>{nullptr, &pages, host_address(pages), MAP_FAILED}) {
		EXPECT_EQ(xpfo_owner(addr), nullptr);
		EXPECT_EQ(xpfo_host_address(addr), nullptr);
	}
	must(xpfo_tenant_destroy(alice));
	EXPECT_EQ(xpfo_owner(pages), nullptr);
	EXPECT_EQ(xpfo_host_address(pages), nullptr);
}

TEST_F(Pages, OwnerIsSafeInSignalHandlersWhileTablesComeAndGo)
{
	IN_OWN_PROCESS();
	static std::atomic<char *> steady, passing;
	static std::atomic<int> right, wrong;
	static std::atomic<xpfo_tenant *> expected;
	steady = alloc_pages(expected = alice, page);
	signal(SIGUSR1, [](int) { // NOLINT(bugprone-signal-handler,cert-msc54-cpp,cert-sig30-c): as documented
		const bool as_expected = xpfo_owner(steady) == expected && xpfo_owner(passing) != expected;
		xpfo_host_address(passing);
		(as_expected ? right : wrong)++;
	});
	const auto interrupter = repeat_in_background([target = pthread_self()] {
		pthread_kill(target, SIGUSR1);
		xpfo_host_address(passing);
		usleep(20);
	});
	for (int round = 0; round < 10 || right + wrong < 50; round++) {
		xpfo_pool *other = nullptr;
		xpfo_tenant *tenant = nullptr;
		must(xpfo_pool_create(&opts, &other));
		must(xpfo_tenant_create(other, nullptr, &tenant));
		passing = give(tenant, alloc_host(other, page), page);
		must(xpfo_pool_destroy(other));
	}
	EXPECT_EQ(wrong, 0);
}

using Give = Scene;

TEST_F(Give, MovesTheSameFramesWithTheirContents)
{
	char *host = host_pages(4 * page, 'h');
	char *gift = give(alice, host + page, 2 * page);
	EXPECT_EQ(xpfo_owner(gift), alice);
	EXPECT_EQ(host_address(gift), host + page);
	EXPECT_TRUE(holds(gift, 2 * page, 'h'));
	EXPECT_EQ(pool_memory(), 4 * page);
	EXPECT_EQ(stats_of(alice).bytes, 2 * page);
	EXPECT_EQ(stats_of(pool).host_bytes, 2 * page);

	EXPECT_TRUE(revoked(host + page, 2 * page));
	EXPECT_EQ(access_to(host), Access::read_write);
	EXPECT_EQ(access_to(host + 3 * page), Access::read_write);
	void *out;
	EXPECT_EQ(xpfo_give(bob, host + page, page, &out), -EINVAL);
	EXPECT_EQ(xpfo_host_free(pool, host, 2 * page), -EINVAL);
}

TEST_F(Give, InterleavedPagesReachOnlyTheirOwner)
{
	constexpr size_t count = 8;
	char *host = host_pages(count * page, 'h');
	char *gifts[count];
	for (size_t i = 0; i < count; i++)
		gifts[i] = give(i % 2 ? bob : alice, host + i * page, page);
	EXPECT_TRUE(revoked(host, count * page));
	for (size_t i = 0; i < count; i++) {
		EXPECT_EQ(access_inside(alice, gifts[i]), i % 2 ? Access::none : Access::read_write);
		EXPECT_EQ(access_inside(bob, gifts[i]), i % 2 ? Access::read_write : Access::none);
	}
}

TEST_F(Give, PastTheCapLeavesThePagesWithTheHost)
{
	must(xpfo_tenant_set_cap(alice, page));
	char *host = host_pages(2 * page, 'h');
	void *out;
	EXPECT_EQ(xpfo_give(alice, host, 2 * page, &out), -ENOMEM);
	must(xpfo_sync(pool));
	EXPECT_EQ(access_to(host, 2 * page), Access::read_write);
	EXPECT_EQ(xpfo_give(alice, host, page, &out), 0);
}

TEST_F(Give, RefusesPagesOfAnotherPool)
{
	xpfo_pool *other = nullptr;
	must(xpfo_pool_create(&opts, &other));
	char *host = alloc_host(other, page);
	void *out;
	EXPECT_EQ(xpfo_give(alice, host, page, &out), -EINVAL);
	EXPECT_EQ(xpfo_host_free(pool, host, page), -EINVAL);
	EXPECT_EQ(xpfo_pool_destroy(other), 0);
}

TEST_F(Give, LargeRange)
{
	const size_t len = 70 * MiB;
	char *host = alloc_host(pool, len);
	host[len - 1] = 'h';
	char *gift = give(alice, host, len);
	EXPECT_TRUE(holds(gift + len - 1, 1, 'h'));
	EXPECT_TRUE(revoked(host + len - 1, 1));
	EXPECT_EQ(take(alice, gift, len)[len - 1], 'h');
}

TEST_F(Give, RacingThreadsCannotBothHaveAPage)
{
	constexpr size_t count = 64;
	char *host = alloc_host(pool, count * page);
	std::atomic<size_t> given = 0;
	in_parallel(2, [&](int thread) {
		void *out;
		for (size_t i = 0; i < count; i++)
			given += xpfo_give(thread ? alice : bob, host + i * page, page, &out) == 0;
	});
	EXPECT_EQ(given, count);
	EXPECT_EQ(stats_of(pool).tenant_bytes, count * page);
}

enum class Origin {
	allocated,
	given,
	hot
};

// Three pages of alice's, full of 's', of which the tests take the middle one.
class Take : public Scene, public testing::WithParamInterface<Origin>
{
protected:
	void SetUp() override
	{
		rebuild();
		const size_t len = 3 * page;
		pages = GetParam() == Origin::hot     ? hot_pages(alice, huge_page, 's')
		        : GetParam() == Origin::given ? fill(give(alice, alloc_host(pool, len), len), len, 's')
		                                      : fill(alloc_pages(alice, len), len, 's');
		middle = pages + page;
	}

	char *pages = nullptr;
	char *middle = nullptr;
};

INSTANTIATE_TEST_SUITE_P(, Take, testing::Values(Origin::allocated, Origin::given, Origin::hot), [](const auto &test) {
	return test.param == Origin::hot ? "hot" : test.param == Origin::given ? "given" : "allocated";
});

TEST_P(Take, MovesTheSameFrameAndNeverReopensIt)
{
	char *frame = host_address(middle);
	const size_t bytes = stats_of(alice).bytes;
	char *host = take(alice, middle, page);
	EXPECT_EQ(host, frame);
	EXPECT_TRUE(all_bytes_are(host, page, 's'));
	EXPECT_EQ(access_to(host), Access::read_write);
	EXPECT_EQ(stats_of(alice).bytes, bytes - page);
	EXPECT_EQ(stats_of(pool).host_bytes, page);
	EXPECT_TRUE(revoked(host - page, page) && revoked(host + page, page));

	EXPECT_EQ(access_inside(alice, middle), Access::none);
	EXPECT_EQ(access_inside(alice, pages), Access::read_write);
	EXPECT_EQ(access_inside(alice, middle + page), Access::read_write);
	char byte;
	EXPECT_EQ(xpfo_copy_from(alice, &byte, middle, 1), -EFAULT);
	EXPECT_EQ(xpfo_pages_free(alice, middle, page), -EINVAL);
}

TEST_P(Take, ClosesThePageAtOnceInAnOpenTenant)
{
	const Inside inside(alice);
	take(alice, middle, page);
	EXPECT_EQ(access_to(middle), Access::none);
	EXPECT_EQ(access_to(pages), Access::read_write);
}

TEST_P(Take, EndsWriteProtection)
{
	must(xpfo_write_protect(alice, pages, 3 * page));
	char *host = take(alice, middle, page);
	EXPECT_EQ(access_to(host), Access::read_write);
	EXPECT_EQ(access_inside(alice, give(alice, host, page)), Access::read_write);
	EXPECT_EQ(access_inside(alice, pages), Access::read_only);
}

TEST_P(Take, ThenGivenToAnotherTenant)
{
	char *host = take(alice, middle, page);
	char *gift = give(bob, host, page);
	EXPECT_TRUE(holds(gift, page, 's'));
	EXPECT_TRUE(revoked(host, page));
	EXPECT_EQ(access_inside(alice, middle), Access::none);
	EXPECT_EQ(access_inside(alice, gift), Access::none);
	EXPECT_EQ(access_inside(bob, pages), Access::none);

	fill(gift, page, 'b');
	must(xpfo_tenant_destroy(alice));
	char *successor = fill(alloc_pages(make_tenant(), 3 * page), 3 * page, 'c');
	EXPECT_TRUE(holds(gift, page, 'b'));
	must(xpfo_tenant_destroy(bob));
	EXPECT_TRUE(holds(successor, 3 * page, 'c'));
}

TEST_P(Take, ThenGivenBackOverAndOver)
{
	size_t mappings = 0;
	for (char round = 0; round < 40; round++) {
		char *host = static_cast<char *>(memset(take(alice, middle, page), round, page));
		middle = give(alice, host, page);
		ASSERT_TRUE(holds(middle, page, round));
		ASSERT_TRUE(revoked(host, page));
		if (round == 2)
			mappings = pool_mappings();
	}
	EXPECT_LE(pool_mappings(), mappings + 4);
}

TEST_P(Take, OutlivesItsTenant)
{
	char *host = take(alice, middle, page);
	must(xpfo_tenant_destroy(alice));
	EXPECT_NE(try_load(host - page), 's');
	EXPECT_NE(try_load(host + page), 's');

	char *successor = alloc_pages(make_tenant(), 3 * page);
	EXPECT_TRUE(holds(successor, 3 * page, 0));
	fill(successor, 3 * page, 'c');
	EXPECT_TRUE(all_bytes_are(host, page, 's'));
	EXPECT_EQ(xpfo_host_free(pool, host, page), 0);
	EXPECT_TRUE(holds(successor, 3 * page, 'c'));
	EXPECT_EQ(stats_of(pool).host_bytes, 0U);
}

TEST_P(Take, ThenFreedIsNotSharedWithItsOldTenant)
{
	must(xpfo_host_free(pool, take(alice, middle, page), page));
	char *host = host_pages(page, 'h');
	char *fresh = alloc_pages(alice, page);
	EXPECT_TRUE(holds(fresh, page, 0));
	EXPECT_TRUE(revoked(host_address(fresh), page));
	fill(fresh, page, 's');
	EXPECT_TRUE(all_bytes_are(host, page, 'h'));
}

// One page of a model of who owns what. The host's have no owner.
struct ModelPage {
	xpfo_tenant *owner;
	char *addr;
	char value;
	bool read_only;
};

TEST_F(Pages, RandomMovesMatchAModel)
{
	std::mt19937 random = seeded();
	std::vector<ModelPage> model;
	for (int step = 0; step < 400; step++) {
		SCOPED_TRACE(step);
		xpfo_tenant *someone = random() % 2 ? alice : bob;
		if (model.size() < 12) {
			xpfo_tenant *owner = random() % 2 ? someone : nullptr;
			char *addr = owner ? alloc_pages(owner, 4 * page) : alloc_host(pool, 4 * page);
			for (size_t i = 0; i < 4; i++)
				model.push_back({owner, addr + i * page, 0, false});
		}

		std::swap(model[random() % model.size()], model.back());
		auto &[owner, addr, value, read_only] = model.back();
		const unsigned choice = random() % 8;
		must(xpfo_switch(random() % 2 ? someone : nullptr));
		if (choice == 0) {
			must(owner ? xpfo_pages_free(owner, addr, page) : xpfo_host_free(pool, addr, page));
			model.pop_back();
		} else if (!owner) {
			addr = give(owner = someone, memset(addr, value = static_cast<char>(step), page), page);
		} else if (choice < 4) {
			addr = take(std::exchange(owner, nullptr), addr, page);
			read_only = false;
		} else if (choice < 7) {
			read_only = !read_only;
			must((read_only ? xpfo_write_protect : xpfo_write_unprotect)(owner, addr, page));
		} else {
			must(xpfo_tenant_trim(owner));
		}

		const ModelPage &sample = model[random() % model.size()];
		for (const ModelPage &checked : {sample, model.back()}) {
			const bool open = !checked.owner || checked.owner == xpfo_current();
			ASSERT_EQ(access_to(checked.addr), !open               ? Access::none
			                                   : checked.read_only ? Access::read_only
			                                                       : Access::read_write);
			ASSERT_TRUE(!open || all_bytes_are(checked.addr, page, checked.value));
		}
		ASSERT_TRUE(!sample.owner || revoked(host_address(sample.addr), page));
		ASSERT_EQ(stats_of(pool).tenant_bytes + stats_of(pool).host_bytes, model.size() * page);
	}
}

using Copy = Scene;

TEST_F(Copy, WorksOnAnyRangeOfAnOpenOrClosedTenant)
{
	const size_t len = 2 * page + 7;
	for (char *start : {alloc_block(alice, 3 * page), alloc_pages(alice, 3 * page),
	                    give(alice, alloc_host(pool, 3 * page), 3 * page)}) {
		for (xpfo_tenant *current : {static_cast<xpfo_tenant *>(nullptr), alice, bob}) {
			const std::string in(len, current == alice ? 'a' : 'b');
			std::string out(len, 0);
			must(xpfo_switch(current));
			EXPECT_EQ(xpfo_copy_to(alice, start + 3, in.data(), len), 0);
			EXPECT_EQ(xpfo_copy_from(alice, out.data(), start + 3, len), 0);
			EXPECT_EQ(access_to(start), current == alice ? Access::read_write : Access::none);
			xpfo_leave();
			EXPECT_EQ(out, in);
			EXPECT_TRUE(holds(start + 3, len, in[0]) && holds(start, 3, 0) && holds(start + 3 + len, 1, 0));
		}
	}
}

TEST_F(Copy, ChangesNoMapping)
{
	char *pages = alloc_pages(alice, page);
	char buffer[64] = "";
	Spy spy;
	EXPECT_THAT(spy.syscalls_of([&] {
		must(xpfo_copy_to(alice, pages, buffer, sizeof(buffer)));
		must(xpfo_copy_from(alice, buffer, pages, sizeof(buffer)));
	}),
	            testing::AllOf(Not(IsEmpty()), Each(Not(HasSubstr("mprotect")))));
}

TEST_F(Copy, RefusesWhatTheTenantDoesNotOwn)
{
	char *pages = fill(alloc_pages(alice, 2 * page), 2 * page, 's');
	must(xpfo_pages_free(alice, pages + page, page));
	char buffer[8] = "";
	const std::pair<char *, size_t> ranges[] = {
		{pages + page - 4, 8},    {pages + page, 1}, {alloc_pages(bob, page), 8},
		{host_address(pages), 8}, {buffer, 8},       {nullptr, 8}};
	for (const auto &[addr, len] : ranges) {
		EXPECT_EQ(xpfo_copy_from(alice, buffer, addr, len), -EFAULT);
		EXPECT_EQ(xpfo_copy_to(alice, addr, buffer, len), -EFAULT);
	}
	EXPECT_EQ(xpfo_copy_from(alice, buffer, pages + 1, SIZE_MAX), -EFAULT);
	EXPECT_EQ(xpfo_copy_from(alice, buffer, pages, 0), 0);
	EXPECT_TRUE(all_bytes_are(buffer, sizeof(buffer), 0));
	EXPECT_TRUE(holds(pages, page, 's'));
}

TEST_F(Copy, CannotReachAClosedTenantThroughTheCallersBuffer)
{
	char *mine = fill(alloc_pages(alice, page), page, 'a');
	char *theirs = fill(alloc_pages(bob, page), page, 'b');
	EXPECT_EQ(xpfo_copy_to(alice, mine, theirs, page), -EFAULT);
	EXPECT_EQ(xpfo_copy_from(alice, theirs, mine, page), -EFAULT);
	EXPECT_TRUE(holds(mine, page, 'a') && holds(theirs, page, 'b'));

	const Inside inside(bob);
	EXPECT_EQ(xpfo_copy_from(alice, theirs, mine, page), 0);
	EXPECT_EQ(*theirs, 'a');
}

TEST_F(Copy, SourceThatEndsEarlyCopiesWhatCameBefore)
{
	char *pages = alloc_pages(alice, 2 * page);
	auto *source = static_cast<char *>(mmap(nullptr, 2 * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	memset(source, 's', 2 * page);
	ASSERT_EQ(mprotect(source + page, page, PROT_NONE), 0);
	EXPECT_EQ(xpfo_copy_to(alice, pages, source, 2 * page), -EFAULT);
	EXPECT_TRUE(holds(pages, page, 's') && holds(pages + page, page, 0));
	munmap(source, 2 * page);
}
