// SPDX-License-Identifier: MIT
// Living in somebody else's process: limits, containers, and leaving no trace.
#include "scene.h"

#include <dlfcn.h>
#include <fstream>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

class Process : public Scene
{
protected:
	// A little of everything, with every guarantee checked.
	void exercise()
	{
		for (const size_t size : {size_t{24}, size_t{5000}, MiB / 2}) {
			char *block = fill(alloc_block(alice, size), size, 's');
			EXPECT_EQ(access_inside(bob, block, size), Access::none);
			EXPECT_TRUE(revoked(host_address(block), size));
			must(xpfo_tenant_free(alice, block));
		}
		char *gift = give(alice, host_pages(3 * page, 'h'), 3 * page);
		must(xpfo_write_protect(alice, gift + page, page));
		EXPECT_EQ(access_inside(alice, gift + page, page), Access::read_only);
		EXPECT_TRUE(all_bytes_are(kmap(alice, gift, page), page, 'h'));
		must(xpfo_kunmap(alice, gift, page));
		EXPECT_TRUE(all_bytes_are(take(alice, gift, page), page, 'h'));
		EXPECT_TRUE(revoked(host_address(gift + page), 2 * page));
		EXPECT_TRUE(holds(hot_pages(make_tenant("hot", 0, XPFO_TENANT_LOCAL_NODE), MiB, 's'), MiB, 's'));
		must(xpfo_tenant_trim(alice));
	}

	// Calls step until it fails, which must be with an error that names the limit.
	static void expect_to_run_out(const std::function<int()> &step, int error, const char *limit)
	{
		int result = 0;
		for (int i = 0; i < 100'000 && result == 0; i++)
			result = step();
		EXPECT_EQ(result, -error);
		EXPECT_THAT(xpfo_last_error(), HasSubstr(limit));
	}

	int add_tenant()
	{
		xpfo_tenant *tenant = nullptr;
		void *out;
		const int result = xpfo_tenant_create(pool, nullptr, &tenant);
		return result ? result : xpfo_pages_alloc(tenant, page, &out);
	}
};

TEST_F(Process, LibraryInstallsNoHandlerReplacesNoMallocAndPrintsNothing)
{
	IN_OWN_PROCESS();
	testing::internal::CaptureStdout();
	exercise();
	EXPECT_EQ(testing::internal::GetCapturedStdout(), "");
	for (int number = 1; number < NSIG; number++) {
		struct sigaction action = {};
		sigaction(number, nullptr, &action);
		const bool harness = number == SIGALRM || (under_sanitizer && number == SIGFPE);
		EXPECT_TRUE(harness || action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) << number;
	}
	Dl_info provider = {};
	ASSERT_NE(dladdr(dlsym(RTLD_DEFAULT, "malloc"), &provider), 0);
	EXPECT_THAT(provider.dli_fname, Not(HasSubstr("libxpfo.so")));
	const Inside inside(alice);
	EXPECT_EQ(xpfo_owner(std::make_unique<char>().get()), nullptr);
}

TEST_F(Process, LibrarysThreadsTakeNoSignal)
{
	IN_OWN_PROCESS();
	exercise();
	ASSERT_GT(running_threads(), 1U);
	sigset_t all;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, nullptr);
	kill(getpid(), SIGTERM); // fatal if any thread has it unblocked
	std::this_thread::sleep_for(2ms);
	EXPECT_EQ(sigwaitinfo(&all, nullptr), SIGTERM);
}

TEST_F(Process, DestroyLeavesNoMappingDescriptorOrThread)
{
	IN_OWN_PROCESS();
	destroy_pool();
	Actor().run([] {}); // TSan starts a thread of its own with the first
	const size_t descriptors = open_descriptors();
	const size_t threads = running_threads();
	for (int round = 0; round < 2; round++) {
		rebuild();
		exercise();
		destroy_pool();
		EXPECT_EQ(pool_mappings(), 0U);
		EXPECT_EQ(open_descriptors(), descriptors);
		EXPECT_TRUE(eventually([&] { return running_threads() <= threads; }));
	}
}

TEST_F(Process, ExitWithLiveTenantsIsClean)
{
	// NOLINTNEXTLINE(concurrency-mt-unsafe): that the library's threads are still running is the point
	EXPECT_EXIT((exercise(), must(xpfo_enter(bob)), exit(0)), testing::ExitedWithCode(0), "^$");
}

TEST_F(Process, WorksUnprivilegedUnderDockersProfile)
{
	IN_OWN_PROCESS();
	destroy_pool();
	drop_privileges();
	deny_syscalls({"userfaultfd", "io_uring_setup", "io_uring_enter", "io_uring_register", "mbind", "get_mempolicy",
	               "set_mempolicy", "process_madvise", "pidfd_getfd"});
	opts.disabled_features = 0;
	rebuild();
	exercise();
	for (const xpfo_feature feature : {XPFO_FEATURE_USERFAULTFD, XPFO_FEATURE_IO_URING, XPFO_FEATURE_NUMA}) {
		const char *why = nullptr;
		EXPECT_EQ(xpfo_pool_feature(pool, feature, &why), -EOPNOTSUPP) << xpfo_feature_name(feature);
		EXPECT_NE(why, nullptr);
	}
}

TEST_F(Process, WorksWithHugePagesTurnedOff)
{
	IN_OWN_PROCESS();
	ASSERT_EQ(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0), 0);
	rebuild();
	EXPECT_EQ(xpfo_pool_feature(pool, XPFO_FEATURE_HUGE_PAGES, nullptr), -EOPNOTSUPP);
	exercise();
}

TEST_F(Process, WithNoThreadToSpareNothingIsLeftForLater)
{
	SKIP_UNLESS(!under_sanitizer, "sanitizers need threads of their own");
	IN_OWN_PROCESS();
	destroy_pool();
	deny_syscalls({"clone", "clone3"}, EAGAIN);
	const int created = xpfo_pool_create(&opts, &pool);
	if (created == -EAGAIN && exposure() == XPFO_EXPOSURE_DEADLINE)
		return; // it could not have kept its deadline
	rebuild();
	EXPECT_EQ(xpfo_tenant_set_hot(alice, true), -EAGAIN);
	EXPECT_THAT(xpfo_last_error(), HasSubstr("RLIMIT_NPROC"));
	must(xpfo_pages_free(alice, fill(alloc_pages(alice, MiB), MiB, 's'), MiB));
	EXPECT_EQ(pool_memory(), 0U);
	char *host = host_address(give(alice, host_pages(page, 'h'), page));
	EXPECT_TRUE(exposure() == XPFO_EXPOSURE_UNBOUNDED || access_to(host) == Access::none);
}

TEST_F(Process, WorksWithLargerPages)
{
	SKIP_UNLESS(!under_sanitizer, "sanitizers need the true page size");
	IN_OWN_PROCESS("XPFO_TEST_PAGE_SIZE=16384");
	void *out;
	ASSERT_GE(page, 16 * KiB);
	EXPECT_EQ(xpfo_pages_alloc(alice, 4 * KiB, &out), -EINVAL);
	exercise();
}

TEST_F(Process, AddressSpaceLimit)
{
	SKIP_UNLESS(!under_sanitizer, "sanitizers reserve terabytes");
	IN_OWN_PROCESS();
	destroy_pool();
	set_limit(RLIMIT_AS, 8 * GiB);
	rebuild();
	exercise();
	expect_to_run_out([&] { return add_tenant(); }, ENOMEM, "RLIMIT_AS");
	EXPECT_TRUE(holds(alloc_pages(alice, page), page, 0));
}

TEST_F(Process, FileSizeLimitIsNeverASignal)
{
	IN_OWN_PROCESS();
	destroy_pool();
	set_limit(RLIMIT_FSIZE, 64 * KiB);
	const int created = xpfo_pool_create(&opts, &pool);
	expect_to_run_out([&] { return created ? created : add_tenant(); }, EFBIG, "RLIMIT_FSIZE");

	set_limit(RLIMIT_FSIZE, 256 * MiB);
	rebuild();
	exercise();
	char *pages = alloc_pages(bob, 2 * MiB);
	set_limit(RLIMIT_FSIZE, 64 * KiB);
	EXPECT_THAT(xpfo_copy_to(bob, pages + MiB, "x", 1), testing::AnyOf(0, -EFBIG));
	set_limit(RLIMIT_FSIZE, 256 * MiB);
}

TEST_F(Process, DescriptorLimit)
{
	IN_OWN_PROCESS();
	char *pages = fill(alloc_pages(alice, page), page, 's');
	xpfo_pool *other = nullptr;
	void *out;
	set_limit(RLIMIT_NOFILE, 0);
	int created = xpfo_pool_create(&opts, &other);
	created = created ? created : xpfo_host_alloc(other, page, &out);
	const std::string why = xpfo_last_error();
	const int protection = xpfo_write_protect(alice, pages, page);
	set_limit(RLIMIT_NOFILE, 256);

	EXPECT_EQ(xpfo_pool_destroy(other), 0);
	EXPECT_EQ(created, -EMFILE);
	EXPECT_THAT(why, HasSubstr("RLIMIT_NOFILE"));
	EXPECT_EQ(protection, 0);
	EXPECT_EQ(access_inside(alice, pages), Access::read_only);
	exercise();
}

TEST_F(Process, MappingsDoNotGrowWithObjectsOrPages)
{
	alloc_pages(bob, page);
	must(xpfo_enter(alice));
	heap_alloc(16);
	must(xpfo_sync(pool));
	const size_t before = pool_mappings();
	for (int i = 0; i < (under_sanitizer ? 100'000 : 1'000'000); i++)
		ASSERT_TRUE(heap_alloc(16));
	for (int i = 0; i < 400; i++)
		alloc_pages(i % 2 ? alice : bob, page);
	must(xpfo_sync(pool));
	EXPECT_LE(pool_mappings(), before + 8);
}

TEST_F(Process, MappingsDoNotGrowWithColdTenants)
{
	SKIP_UNLESS(!allocates_eagerly(), "this policy splits the host view at each tenant");
	opts.hot_tenants = 8;
	rebuild();
	for (int i = 0; i < 500; i++)
		fill(alloc_block(make_tenant(), 8), 8, 's');
	must(xpfo_sync(pool));
	EXPECT_LE(pool_mappings(), 100U);
}

// Uses up vm.max_map_count for a scope. Meanwhile malloc may fail, so keep results and check them afterwards.
class NoMappingsLeft
{
public:
	static size_t limit()
	{
		size_t count = 0;
		std::ifstream("/proc/sys/vm/max_map_count") >> count;
		return count;
	}

	NoMappingsLeft() : base(static_cast<char *>(mmap(nullptr, len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)))
	{
		use_up();
	}
	NoMappingsLeft(const NoMappingsLeft &) = delete;
	~NoMappingsLeft() { munmap(base, len); }

	// Takes any that have come free.
	void use_up()
	{
		while (mprotect(base + next, page, PROT_READ) == 0)
			next += 2 * page;
	}

private:
	size_t len = (limit() + 2) * page;
	size_t next = page;
	char *base;
};

class OutOfMappings : public Process
{
	void SetUp() override
	{
		SKIP_UNLESS(!under_sanitizer, "sanitizers die when mmap fails");
		SKIP_UNLESS(NoMappingsLeft::limit() <= 2'000'000, "vm.max_map_count is too high to reach");
		rebuild();
	}
};

TEST_F(OutOfMappings, CallsFailAndClosingWorks)
{
	IN_OWN_PROCESS();
	char *hers = fill(alloc_pages(alice, 8 * page), 8 * page, 'a');
	char *his = fill(alloc_pages(bob, 8 * page), 8 * page, 'b');
	char *host = host_pages(8 * page, 'h');
	char *earlier = give(alice, host + 5 * page, page);
	must(xpfo_enter(alice));
	kmap(alice, hers, 3 * page);
	kmap(alice, hers + page, page);
	kmap(alice, hers + 2 * page, page);
	kmap(alice, hers, page);
	void *out;
	{
		NoMappingsLeft exhausted;
		const auto refused = [&](int result) { return exhausted.use_up(), result == -ENOMEM; };
		EXPECT_TRUE(refused(xpfo_give(alice, host + page, page, &out)));
		EXPECT_THAT(xpfo_last_error(), HasSubstr("max_map_count"));
		EXPECT_TRUE(refused(xpfo_take(alice, hers + 5 * page, page, &out)));

		const std::pair<size_t, size_t> windows[] = {{0, 3}, {1, 1}, {0, 1}, {2, 1}};
		for (const auto &[first, count] : windows) {
			EXPECT_EQ(xpfo_kunmap(alice, hers + first * page, count * page), 0);
			exhausted.use_up();
		}
		xpfo_leave();
		exhausted.use_up();
		EXPECT_TRUE(revoked(host_address(hers), 8 * page) && revoked(host_address(earlier), page));
		EXPECT_EQ(access_to(hers, 8 * page), Access::none);

		const int entered = xpfo_enter(bob);
		EXPECT_TRUE(entered == 0 || entered == -ENOMEM);
		EXPECT_EQ(access_to(his, 8 * page), entered == 0 ? Access::read_write : Access::none);
		exhausted.use_up();
		xpfo_leave();
		EXPECT_EQ(access_to(his, 8 * page), Access::none);
	}
	EXPECT_EQ(stats_of(alice).bytes, 9 * page);
	EXPECT_TRUE(holds(hers, 8 * page, 'a') && all_bytes_are(host, 5 * page, 'h'));
	exercise();
}

// Two open tenants with adjacent pages share one mapping, which closing either has to split.
TEST_F(OutOfMappings, InterleavedTenantsStillClose)
{
	IN_OWN_PROCESS();
	opts.isolation = XPFO_ISOLATE_CLOSED_ONLY;
	opts.hot_tenants = 1;
	rebuild();
	char *gifts[16];
	char *host = alloc_host(pool, std::size(gifts) * page);
	Actor other;
	must(other.enter(bob));
	must(xpfo_enter(alice));
	for (size_t i = 0; i < std::size(gifts); i++)
		gifts[i] = give(i % 2 ? bob : alice, host + i * page, page);
	must(xpfo_sync(pool));

	const NoMappingsLeft exhausted;
	xpfo_leave();
	for (size_t i = 0; i < std::size(gifts); i++)
		EXPECT_EQ(access_to(gifts[i]), i % 2 ? Access::read_write : Access::none);
}
