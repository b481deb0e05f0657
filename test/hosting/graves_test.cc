// SPDX-License-Identifier: MIT
// A destroyed tenant's addresses keep faulting.
#include "scene.h"

#include <fstream>
#include <liburing.h>
#include <set>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <xpfo/fault.h>
#include <xpfo/hooks.h>

class Graves : public Scene
{
protected:
	// One address of every kind that a tenant can have.
	std::vector<char *> memory_of(xpfo_tenant *tenant)
	{
		return {alloc_block(tenant, 64), alloc_pages(tenant, page), give(tenant, alloc_host(pool, page), page),
		        give(tenant, take(bob, alloc_pages(bob, page), page), page)};
	}

	// Has new tenants, and bob, get such memory, and try the old addresses from inside.
	void expect_out_of_reach(const std::vector<char *> &stale)
	{
		for (int round = 0; round < 20; round++) {
			xpfo_tenant *next = make_tenant();
			memory_of(next);
			for (char *addr : stale) {
				ASSERT_EQ(access_inside(next, addr), Access::none) << round;
				ASSERT_EQ(access_inside(bob, addr), Access::none) << round;
			}
			must(xpfo_tenant_destroy(next));
		}
	}

	void expect_report(char *stale)
	{
		xpfo_fault fault;
		EXPECT_EQ(xpfo_call(make_tenant(), [](void *addr) { load(addr); }, stale, &fault), -EFAULT);
		EXPECT_THAT(fault.message, HasSubstr("of a destroyed tenant"));
		EXPECT_EQ(fault.owner, nullptr);
	}

	static size_t page_table_bytes()
	{
		std::ifstream status("/proc/self/status");
		size_t kib = 0;
		for (std::string word; status >> word;)
			if (word == "VmPTE:" && status >> kib)
				break;
		return kib * KiB;
	}
};

TEST_F(Graves, NoKindOfAddressGoesToTheNextTenant)
{
	const std::vector<char *> stale = memory_of(alice);
	must(xpfo_tenant_destroy(alice));
	expect_out_of_reach(stale);
	for (char *addr : stale)
		expect_report(addr);
}

TEST_F(Graves, NorDoesAGivenPageThatWasFreedFirst)
{
	char *gift = give(alice, alloc_host(pool, page), page);
	char *taken_back = give(alice, alloc_host(pool, page), page);
	must(xpfo_pages_free(alice, gift, page));
	must(xpfo_host_free(pool, take(alice, taken_back, page), page));
	must(xpfo_tenant_destroy(alice));
	expect_out_of_reach({gift, taken_back});
}

TEST_F(Graves, OutliveTheirSegmentAndTheirPool)
{
	char *large = alloc_block(alice, allocates_eagerly() ? 40 * MiB : 300 * MiB);
	const std::vector<char *> stale = {large, alloc_block(alice, 8), give(alice, alloc_host(pool, page), page)};
	rebuild();
	expect_out_of_reach(stale);
	for (char *addr : stale)
		expect_report(addr);
}

TEST_F(Graves, WindowsAddressStaysClosedToo)
{
	NEED_REVOCATION();
	char *host = host_address(alloc_pages(alice, page));
	must(xpfo_tenant_destroy(alice));
	expect_out_of_reach({host});
}

TEST_F(Graves, SendThatWaitsForADestroyedTenantFails)
{
	io_uring ring;
	SKIP_UNLESS(io_uring_queue_init(2, &ring, 0) == 0, "io_uring is denied here");
	int ends[2];
	ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	char bytes[4096] = "";
	ssize_t backlog = 0;
	for (ssize_t n; (n = send(ends[0], bytes, sizeof(bytes), MSG_DONTWAIT)) > 0;)
		backlog += n;
	io_uring_prep_send(io_uring_get_sqe(&ring), ends[0], fill(alloc_block(alice, 64), 64, 'a'), 64, 0);
	ASSERT_EQ(io_uring_submit(&ring), 1);
	must(xpfo_tenant_destroy(alice));

	xpfo_tenant *next = make_tenant();
	fill(alloc_block(next, 64), 64, 'n');
	const Inside inside(next);
	while (backlog > 0)
		backlog -= read(ends[1], bytes, std::min<size_t>(backlog, sizeof(bytes)));
	io_uring_cqe *done = nullptr;
	while (io_uring_wait_cqe(&ring, &done) == -EINTR) {
	}
	EXPECT_EQ(done->res, -EFAULT);
	EXPECT_EQ(recv(ends[1], bytes, 1, MSG_DONTWAIT), -1);
	io_uring_queue_exit(&ring);
	close(ends[0]);
	close(ends[1]);
}

TEST_F(Graves, HooksNeverPassOneToLibc)
{
	char *block = alloc_block(alice, 64);
	char *host = alloc_host(pool, page);
	EXPECT_FATAL(xpfo_hook_free(host), "wild pointer");
	must(xpfo_tenant_destroy(alice));
	EXPECT_FATAL(xpfo_hook_free(block), "free of .*destroyed tenant");
	destroy_pool();
	EXPECT_FATAL(free(xpfo_hook_realloc(block, 8)), "realloc of .*destroyed tenant");
	EXPECT_FATAL(xpfo_hook_usable_size(block), "usable_size of .*destroyed tenant");
}

TEST_F(Graves, CostNoPageTablesOrMappingsAmongLiveTenants)
{
	SKIP_UNLESS(!under_sanitizer, "a sanitizer's shadow memory has page tables too");
	IN_OWN_PROCESS();
	const auto churn = [&](int count) {
		for (int i = 0; i < count; i++) {
			xpfo_tenant *passing = make_tenant();
			char *pages = fill(alloc_pages(passing, page), 1, 's');
			load(kmap(passing, pages, page));
			must(xpfo_kunmap(passing, pages, page));
			if (i % 200 != 0)
				must(xpfo_tenant_destroy(passing));
		}
	};
	churn(100);
	const size_t tables = page_table_bytes(), mappings = all_mappings();
	churn(2000);
	// Keeping them would take over 16 MiB. What is left belongs to the ten live tenants, and to new segments.
	EXPECT_LT(page_table_bytes(), tables + MiB);
	EXPECT_LT(all_mappings(), mappings + 80);
}

TEST_F(Graves, CostNoMappingsForDestroyedPools)
{
	SKIP_UNLESS(!under_sanitizer, "sanitizers map memory in between");
	IN_OWN_PROCESS();
	const size_t mappings = all_mappings();
	for (int i = 0; i < 200; i++)
		rebuild();
	EXPECT_LT(all_mappings(), mappings + 20);
}

TEST_F(Graves, LeaveTheProgramMostOfALimitedAddressSpace)
{
	SKIP_UNLESS(!under_sanitizer, "sanitizers reserve terabytes");
	IN_OWN_PROCESS();
	set_limit(RLIMIT_AS, 16 * GiB);
	std::vector<char *> seen;
	for (int i = 0; i < 400; i++) {
		xpfo_tenant *passing = make_tenant();
		char *block = alloc_block(passing, 64);
		ASSERT_EQ(std::count(seen.end() - std::min(i, 8), seen.end(), block), 0) << i;
		ASSERT_TRUE(holds(block, 64, 0));
		seen.push_back(fill(block, 64, 's'));
		must(xpfo_tenant_destroy(passing));
	}
	EXPECT_LT(std::set(seen.begin(), seen.end()).size(), seen.size()) << "no frame was reused, so none was tested";
	void *room = mmap(nullptr, 12 * GiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	ASSERT_NE(room, MAP_FAILED);

	// With the rest taken too, graves give way to live tenants.
	size_t live = 0;
	for (xpfo_tenant *more; xpfo_tenant_create(pool, nullptr, &more) == 0;)
		live++;
	EXPECT_GE(live, 40U);
}

TEST_F(Graves, HostPagesAreZeroWhateverWasWrittenWhileTheyWereFree)
{
	char *freed = alloc_host(pool, 8 * page);
	must(xpfo_host_free(pool, freed, 8 * page));
	ASSERT_TRUE(can_store(freed + 7 * page)) << "free host pages are closed, so this test proves nothing";
	memset(freed, 's', 8 * page);
	for (int i = 0; i < 4; i++)
		EXPECT_TRUE(all_bytes_are(alloc_host(pool, 2 * page), 2 * page, 0)) << i;
}
