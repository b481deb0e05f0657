// SPDX-License-Identifier: MIT
// G5: fork, exec, core dumps and I/O in flight.
#include "pinned_page.h"
#include "scene.h"

#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <liburing.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <xpfo/io.h>

using G5 = Scene;

TEST_F(G5, ChildOfForkHasNoTenantMemory)
{
	char *const memory[] = {alloc_block(alice, 8), alloc_pages(alice, page),
	                        give(alice, host_pages(page, 0), page)};
	must(xpfo_enter(alice));
	for (char *addr : memory)
		*addr = 's';
	char *window = kmap(alice, memory[1], page);

	EXPECT_EQ(status_of_fork([&] {
			  for (char *addr : memory)
				  EXPECT_EQ(access_to(addr), Access::none);
			  EXPECT_EQ(access_to(window), Access::none);
			  EXPECT_EQ(pool_mappings(), 0U);
			  EXPECT_EQ(pool_memory(), 0U) << "the child holds the pool's descriptor";
		  }),
	          0);

	for (char *addr : memory)
		EXPECT_EQ(*addr, 's');
	must(xpfo_kunmap(alice, memory[1], page));
}

TEST_F(G5, InheritedHandlesAreStaleAndHarmless)
{
	char *secret = fill(alloc_pages(alice, page), page, 's');
	char *host = host_pages(page, 'h');
	must(xpfo_write_protect(alice, secret, page));
	must(xpfo_enter(alice));
	xpfo_free(xpfo_malloc(8));

	EXPECT_EQ(status_of_fork([&] {
			  void *out;
			  char byte;
			  EXPECT_EQ(xpfo_current(), nullptr);
			  EXPECT_EQ(xpfo_malloc(8), nullptr);
			  EXPECT_EQ(xpfo_owner(secret), nullptr);
			  xpfo_leave();
			  EXPECT_EQ(xpfo_enter(alice), -ESTALE);
			  EXPECT_EQ(xpfo_copy_from(alice, &byte, secret, 1), -ESTALE);
			  EXPECT_EQ(xpfo_write_unprotect(alice, secret, page), -ESTALE);
			  EXPECT_EQ(xpfo_pages_free(alice, secret, page), -ESTALE);
			  EXPECT_EQ(xpfo_host_alloc(pool, page, &out), -ESTALE);
			  EXPECT_EQ(xpfo_host_free(pool, host, page), -ESTALE);
			  EXPECT_EQ(xpfo_sync(pool), -ESTALE);
			  EXPECT_EQ(xpfo_tenant_create(pool, nullptr, &bob), -ESTALE);
			  EXPECT_EQ(xpfo_tenant_destroy(alice), -ESTALE);
			  EXPECT_EQ(xpfo_pool_destroy(pool), -ESTALE);
		  }),
	          0);

	EXPECT_TRUE(all_bytes_are(secret, page, 's'));
	EXPECT_TRUE(all_bytes_are(host, page, 'h'));
	EXPECT_EQ(access_to(secret), Access::read_only);
}

TEST_F(G5, ChildMakesItsOwnPoolWhileTheParentAllocates)
{
	SKIP_UNLESS(!under_sanitizer, "sanitizers' own locks do not survive a fork beside a busy thread");
	const auto busy = repeat_in_background([&] {
		xpfo_tenant *passing = make_tenant();
		fill(give(passing, host_pages(page, 'h'), page), page, 's');
		fill(alloc_block(passing, 100), 100, 's');
		must(xpfo_tenant_destroy(passing));
	});
	for (int round = 0; round < 8; round++)
		ASSERT_EQ(status_of_fork([&] {
				  // A segment that is being made is one closed, empty page until it is marked.
				  EXPECT_LE(pool_mappings(), 1U);
				  pool = nullptr;
				  rebuild();
				  char *block = fill(alloc_block(alice, 8), 8, 'c');
				  EXPECT_EQ(access_to(block), Access::none);
				  EXPECT_TRUE(holds(block, 8, 'c'));
				  give(alice, host_pages(page, 'h'), page);
				  destroy_pool();
			  }),
		          0);
}

TEST_F(G5, ExecutedProgramInheritsNoDescriptor)
{
	char *secret = fill(alloc_pages(alice, page), page, 's');
	must(xpfo_write_protect(alice, secret, page));
	const Inside inside(alice);

	// NOLINTBEGIN(cert-env33-c): that a shell can be started is the point
	EXPECT_EQ(WEXITSTATUS(system("exit 7")), 7);
	FILE *listing = popen("ls -l /proc/self/fd/ 2>&1", "r");
	// NOLINTEND(cert-env33-c)
	ASSERT_NE(listing, nullptr);
	char text[8192] = "";
	EXPECT_GT(fread(text, 1, sizeof(text) - 1, listing), 0U);
	pclose(listing);
	EXPECT_THAT(text, testing::AllOf(HasSubstr("pipe:"), Not(HasSubstr("memfd")), Not(HasSubstr("anon_inode"))));
}

TEST_F(G5, EveryViewIsMarkedAgainstForkAndDump)
{
	// The later rounds get ranges that have been used, mapped over and given back.
	for (int round = 0; round < 3; round++) {
		char *gift = give(alice, host_pages(page, 'h'), page);
		char *pages = alloc_pages(alice, page);
		must(xpfo_write_protect(alice, pages, page));
		for (char *addr : {gift, host_address(gift), pages, host_address(pages)})
			EXPECT_THAT(mapping_field(addr, "VmFlags"), testing::AllOf(HasSubstr(" dc"), HasSubstr(" dd")));
		must(xpfo_tenant_destroy(alice));
		alice = make_tenant();
	}
}

TEST_F(G5, DestroyedTenantsAddressesAreNotHandedOutSoon)
{
	char *const stale[] = {alloc_pages(alice, page), give(alice, host_pages(page, 'h'), page)};
	must(xpfo_tenant_destroy(alice));
	for (int round = 0; round < 50; round++) {
		xpfo_tenant *next = make_tenant();
		alloc_pages(next, page);
		give(next, host_pages(page, 'h'), page);
		for (char *addr : stale)
			ASSERT_EQ(access_inside(next, addr), Access::none) << round;
		must(xpfo_tenant_destroy(next));
	}
}

TEST_F(G5, CoreDumpIsSmallAndHoldsNoTenantByte)
{
	SKIP_UNLESS(!under_sanitizer, "a sanitizer's shadow memory swamps the dump");
	unsetenv("MALLOC_PERTURB_"); // it could fill freed blocks with the marker
	IN_OWN_PROCESS();
	std::string pattern;
	getline(std::ifstream("/proc/sys/kernel/core_pattern"), pattern);
	rlimit limit;
	ASSERT_EQ(getrlimit(RLIMIT_CORE, &limit), 0);
	SKIP_UNLESS(pattern.find_first_of("|@/") == std::string::npos && limit.rlim_max >= 256 * MiB,
	            "core dumps do not go to the working directory");
	std::string folder = testing::TempDir() + "xpfo-core-XXXXXX";
	ASSERT_NE(mkdtemp(folder.data()), nullptr);

	constexpr size_t run = 2048; // longer than any register, and than anything else that repeats these bytes
	const int status = status_of_fork([&] {
		pool = nullptr;
		rebuild();
		fill(alloc_block(bob, allocates_eagerly() ? MiB : GiB / 2), run, '\xa7');
		char *pages = fill(give(alice, host_pages(page, 0), page), page, '\xa7');
		static char control[run];
		memset(control, '\xa8', run);
		must(xpfo_enter(alice));
		kmap(alice, pages, page);
		limit.rlim_cur = 256 * MiB;
		std::filesystem::current_path(folder);
		ASSERT_EQ(setrlimit(RLIMIT_CORE, &limit), 0);
		ASSERT_TRUE(std::ofstream("/proc/self/coredump_filter") << "0x0b" << std::flush); // shared memory too
		abort();
	});

	std::string dump;
	for (const auto &file : std::filesystem::directory_iterator(folder)) {
		dump.resize(file.file_size());
		std::ifstream(file.path()).read(dump.data(), std::ssize(dump));
	}
	std::filesystem::remove_all(folder);
	ASSERT_TRUE(WCOREDUMP(status));
	EXPECT_LT(dump.size(), 64 * MiB);
	EXPECT_NE(dump.find(std::string(run, '\xa8')), std::string::npos);
	EXPECT_EQ(dump.find(std::string(run, '\xa7')), std::string::npos);
}

class InFlight : public Scene
{
protected:
	// Pins one of alice's pages, lets her lose it, and has others take all that could hold its frame.
	void expect_cut_off(char *addr, const std::function<void()> &lose)
	{
		PinnedPage io(addr);
		SKIP_UNLESS(io.pinned, "io_uring cannot pin a page here");
		io.kernel_writes('a');
		ASSERT_TRUE(holds(addr, 1, 'a'))
			<< "the pin does not reach the frame, so this test would prove nothing";

		lose();
		constexpr size_t len = huge_page;
		char *pages = fill(alloc_pages(make_tenant(), len), len, 'n');
		char *host = host_pages(len, 'n');
		EXPECT_NE(io.kernel_reads(), 'n');
		io.kernel_writes('x');
		EXPECT_TRUE(holds(pages, len, 'n'));
		EXPECT_TRUE(all_bytes_are(host, len, 'n'));
	}
};

TEST_F(InFlight, NeverTouchesTheNextOwnerAfterDestroy)
{
	expect_cut_off(alloc_pages(alice, page), [&] { must(xpfo_tenant_destroy(alice)); });
}

// A frame that has left the pool can have no next owner there, whenever its addresses are used again.
TEST_F(InFlight, PinnedFramesLeaveThePoolWithTheirTenant)
{
	PinnedPage own(alloc_pages(alice, page)), gift(give(alice, host_pages(page, 'h'), page));
	SKIP_UNLESS(own.pinned && gift.pinned, "io_uring cannot pin a page here");
	ASSERT_GE(pool_memory(), 2 * page);
	must(xpfo_tenant_destroy(alice));
	own.kernel_writes('x');
	gift.kernel_writes('x');
	EXPECT_EQ(pool_memory(), 0U);
}

TEST_F(InFlight, NeverTouchesTheNextOwnerOfAFreedGift)
{
	char *gift = give(alice, host_pages(page, 'h'), page);
	expect_cut_off(gift, [&] { must(xpfo_pages_free(alice, gift, page)); });
}

TEST_F(InFlight, NeverFollowsAFreedPageThatIsReusedAndGivenAway)
{
	char *pages = alloc_pages(alice, page);
	PinnedPage io(pages);
	SKIP_UNLESS(io.pinned, "io_uring cannot pin a page here");
	must(xpfo_pages_free(alice, pages, page));
	char *gift = fill(give(bob, take(alice, alloc_pages(alice, page), page), page), page, 'b');
	EXPECT_NE(io.kernel_reads(), 'b');
	io.kernel_writes('x');
	EXPECT_TRUE(holds(gift, page, 'b'));
}

TEST_F(InFlight, NeverTouchesTheNextOwnerAfterAHotTenantIsDestroyed)
{
	expect_cut_off(hot_pages(alice, huge_page, 's') + page, [&] { must(xpfo_tenant_destroy(alice)); });
}

TEST_F(InFlight, NeverTouchesTheNextOwnerOfPartOfAHugePage)
{
	char *pages = hot_pages(alice, huge_page, 's');
	expect_cut_off(pages + page, [&] {
		must(xpfo_pages_free(alice, pages + page, page));
		must(xpfo_tenant_trim(alice));
	});
}

TEST_F(InFlight, NeverTouchesTheNextOwnerWhenANeighbouringPageOutlivesTheTenant)
{
	char *pages = hot_pages(alice, huge_page, 's');
	expect_cut_off(pages + page, [&] {
		take(alice, pages, page);
		must(xpfo_tenant_destroy(alice));
	});
}

TEST_F(InFlight, NeverFollowsAReusedPageOfAFormerHugePage)
{
	const size_t len = 256 * KiB;
	char *pages = hot_pages(alice, huge_page, 's') + len; // past the pages that are left for a stack
	PinnedPage io(pages);
	SKIP_UNLESS(io.pinned, "io_uring cannot pin a page here");
	must(xpfo_pages_free(alice, pages, len));
	take(alice, pages + MiB, page); // the block is no longer mapped as a huge page, but the pin keeps it whole

	void *host = nullptr;
	const int taken = xpfo_take(alice, alloc_pages(alice, len), page, &host);
	if (taken == -EBUSY)
		return;
	ASSERT_EQ(taken, 0);
	fill(give(bob, host, page), page, 'b');
	EXPECT_NE(io.kernel_reads(), 'b');
}

TEST_F(InFlight, CostsOnlyItsOwnBlockAHugePage)
{
	NEED_FEATURE(pool, XPFO_FEATURE_HUGE_PAGES);
	char *pages = fill(alloc_pages(alice, 4 * huge_page), 4 * huge_page, 's');
	const PinnedPage io(pages + 3 * huge_page);
	SKIP_UNLESS(io.pinned, "io_uring cannot pin a page here");
	must(xpfo_tenant_set_hot(alice, true));
	EXPECT_TRUE(eventually([&] { return stats_of(alice).huge_bytes >= 3 * huge_page; }));
}

TEST_F(InFlight, PagesFreedWhileRegisteredReturnOnceTheyAreNot)
{
	io_uring ring;
	SKIP_UNLESS(io_uring_queue_init(2, &ring, 0) == 0, "io_uring is denied here");
	const std::unique_ptr<io_uring, void (*)(io_uring *)> closer(&ring, io_uring_queue_exit);
	SKIP_UNLESS(io_uring_register_buffers_sparse(&ring, 1) == 0, "empty buffer slots need Linux 5.19");
	char *pages = hot_pages(alice, huge_page, 's');
	must(xpfo_io_register(alice, pages, MiB, &ring, 0));
	must(xpfo_pages_free(alice, pages, huge_page));
	must(xpfo_io_unregister(&ring, 0));
	EXPECT_TRUE(eventually([&] { return xpfo_tenant_trim(alice) == 0 && stats_of(pool).bytes == 0; }));
}
