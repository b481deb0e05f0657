// SPDX-License-Identifier: MIT
// Write-protection, on userfaultfd and on mprotect.
#include "scene.h"

#include <sys/mman.h>
#include <sys/socket.h>

class Protect : public Scene, public testing::WithParamInterface<bool>
{
protected:
	void SetUp() override
	{
		opts.disabled_features |= GetParam() ? 0 : 1U << XPFO_FEATURE_USERFAULTFD;
		rebuild();
		if (GetParam())
			NEED_FEATURE(pool, XPFO_FEATURE_USERFAULTFD);
		pages = fill(alloc_pages(alice, 4 * page), 2 * page, 's'); // the last two are not resident
	}

	// One letter for each page, as the current thread sees it.
	static std::string rights(char *addr, size_t count = 4)
	{
		std::string letters;
		for (size_t i = 0; i < count; i++)
			letters += "-rw?"[static_cast<int>(access_to(addr + i * page))];
		return letters;
	}

	char *pages = nullptr;
};

INSTANTIATE_TEST_SUITE_P(, Protect, testing::Bool(),
                         [](const auto &test) { return test.param ? "userfaultfd" : "mprotect"; });

TEST_P(Protect, LastsAcrossLeaveAndEnter)
{
	for (char *addr : {pages, give(alice, host_pages(4 * page, 's'), 4 * page)}) {
		must(xpfo_write_protect(alice, addr + page, 2 * page));
		for (int round = 0; round < 2; round++) {
			EXPECT_EQ(rights(addr), "----");
			const Inside inside(alice);
			EXPECT_EQ(rights(addr), "wrrw");
		}
		must(xpfo_write_unprotect(alice, addr, 2 * page));
		EXPECT_EQ(rights(addr), "----");
		const Inside inside(alice);
		EXPECT_EQ(rights(addr), "wwrw");
		EXPECT_TRUE(all_bytes_are(addr, 2 * page, 's'));
	}
}

TEST_P(Protect, TakesEffectAtOnceOnEveryThreadInside)
{
	Actor other;
	must(other.enter(alice));
	other.run([&] { store(pages); });
	must(xpfo_write_protect(alice, pages, 3 * page));
	other.run([&] { EXPECT_EQ(rights(pages), "rrrw"); });
	must(xpfo_write_unprotect(alice, pages + page, 3 * page));
	other.run([&] { EXPECT_EQ(rights(pages), "rwww"); });
}

// Before Linux 6.4, userfaultfd refuses a range that spans two mappings.
TEST_P(Protect, SpansMappings)
{
	ASSERT_EQ(madvise(pages + page, page, MADV_SEQUENTIAL), 0);
	EXPECT_EQ(xpfo_write_protect(alice, pages, 4 * page), 0);
	EXPECT_EQ(xpfo_write_unprotect(alice, pages + page, 2 * page), 0);
	const Inside inside(alice);
	EXPECT_EQ(rights(pages), "rwwr");
}

TEST_P(Protect, WriteDiesAndReadLives)
{
	must(xpfo_write_protect(alice, pages, page));
	const Inside inside(alice);
	EXPECT_EQ(load(pages), 's');
	EXPECT_FAULT(store(pages), "^$");
}

TEST_P(Protect, StopsACopyButNotAWindow)
{
	must(xpfo_write_protect(alice, pages + page, page));
	char buffer[8] = "";
	EXPECT_EQ(xpfo_copy_to(alice, pages + page - 4, buffer, 8), -EFAULT);
	EXPECT_TRUE(holds(pages, 2 * page, 's'));
	EXPECT_EQ(xpfo_copy_from(alice, buffer, pages + page, 8), 0);

	store(kmap(alice, pages + page, page), 'w');
	must(xpfo_kunmap(alice, pages + page, page));
	EXPECT_TRUE(holds(pages + page, 1, 'w'));
	EXPECT_EQ(access_inside(alice, pages + page), Access::read_only);
}

TEST_P(Protect, NoChangeMakesNoSystemCall)
{
	Spy spy;
	must(spy.enter(alice));
	const auto protect = [&] { must(xpfo_write_protect(alice, pages, 2 * page)); };
	const auto unprotect = [&] { must(xpfo_write_unprotect(alice, pages, 2 * page)); };
	EXPECT_THAT(spy.syscalls_of(unprotect), IsEmpty());
	EXPECT_THAT(spy.syscalls_of(protect), Not(IsEmpty()));
	EXPECT_THAT(spy.syscalls_of(protect), IsEmpty());
	EXPECT_THAT(spy.syscalls_of(unprotect), testing::ElementsAre(HasSubstr(GetParam() ? "ioctl" : "mprotect")));
	EXPECT_THAT(spy.syscalls_of(unprotect), IsEmpty());
}

TEST_P(Protect, RecycledPagesAreWritableAndCanBeProtectedAgain)
{
	for (int round = 0; round < 6; round++) {
		must(xpfo_write_protect(alice, pages, 4 * page));
		EXPECT_EQ(access_inside(alice, pages, 4 * page), Access::read_only) << round;
		if (round % 3 == 2) {
			must(xpfo_tenant_destroy(alice));
			alice = make_tenant();
		} else {
			must(xpfo_pages_free(alice, pages, 4 * page));
		}
		pages = round % 2 ? give(alice, alloc_host(pool, 4 * page), 4 * page) : alloc_pages(alice, 4 * page);
		EXPECT_EQ(access_inside(alice, pages, 4 * page), Access::read_write) << round;
		EXPECT_TRUE(holds(pages, 4 * page, 0)) << round;
	}
}

TEST_P(Protect, HeapThatReusesProtectedPagesIsWritable)
{
	must(xpfo_write_protect(alice, pages, 4 * page));
	const Inside inside(alice);
	must(xpfo_pages_free(alice, pages, 4 * page));
	EXPECT_EQ(access_to(xpfo_malloc(4 * page), 4 * page), Access::read_write);
}

TEST_P(Protect, SurvivesTrimAndHeat)
{
	must(xpfo_write_protect(alice, pages + page, 2 * page));
	must(xpfo_tenant_trim(alice));
	hot_pages(alice, 2 * huge_page, 's');
	const Inside inside(alice);
	EXPECT_EQ(rights(pages), "wrrw");
}

TEST_P(Protect, KernelFillsFreshAndJustUnprotectedMemory)
{
	int ends[2];
	ASSERT_EQ(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends), 0);
	const auto receives = [&](char *addr) {
		return send(ends[0], "data", 4, 0) == 4 && recv(ends[1], addr, 4, 0) == 4;
	};
	const Inside inside(alice);
	for (char *fresh : {heap_alloc(8), heap_alloc(MiB), alloc_pages(alice, page), alloc_host(pool, page),
	                    give(alice, alloc_host(pool, page), page), take(alice, alloc_pages(alice, page), page)})
		EXPECT_TRUE(receives(fresh));

	must(xpfo_write_protect(alice, pages, 4 * page));
	EXPECT_FALSE(receives(pages));
	EXPECT_EQ(errno, EFAULT);
	must(xpfo_write_unprotect(alice, pages, 4 * page));
	EXPECT_TRUE(receives(pages));
	EXPECT_TRUE(receives(pages + 3 * page));
	close(ends[0]);
	close(ends[1]);
}
