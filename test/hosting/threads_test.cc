// SPDX-License-Identifier: MIT
// The program's threads as they really are, and the library's own.
#include "scene.h"

#include <cfenv>
#include <filesystem>
#include <fstream>
#include <sys/resource.h>
#include <sys/wait.h>
#include <xpfo/fault.h>

class Threads : public Scene
{
protected:
	// A guarded call in a new tenant, which does something and then touches alice's memory.
	int faulting_call(std::function<void()> first = [] {})
	{
		std::function<void()> body = [&, secret = alloc_block(alice, 8)] { first(), load(secret); };
		return xpfo_call(
			make_tenant(), [](void *arg) { (*static_cast<std::function<void()> *>(arg))(); }, &body,
			nullptr);
	}

	static bool blocks(int sig)
	{
		sigset_t mask;
		pthread_sigmask(SIG_BLOCK, nullptr, &mask);
		return sigismember(&mask, sig);
	}

	static pid_t keeper()
	{
		for (const auto &task : std::filesystem::directory_iterator("/proc/self/task")) {
			std::string name;
			if (std::ifstream(task.path() / "comm") >> name && name == "xpfo-keeper")
				return std::stoi(task.path().filename());
		}
		return 0;
	}

	// Starts the keeper from a thread that is pinned and has the lowest priority.
	void start_keeper_from_a_lowly_worker()
	{
		Actor().run([&] {
			cpu_set_t one;
			CPU_ZERO(&one);
			CPU_SET(sched_getcpu(), &one);
			ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
			ASSERT_EQ(setpriority(PRIO_PROCESS, gettid(), 19), 0);
			must(xpfo_tenant_set_hot(alice, true));
		});
	}

	static bool keeper_is_like_main()
	{
		cpu_set_t ours, its;
		const pid_t thread = keeper();
		return thread && sched_getaffinity(0, sizeof(ours), &ours) == 0 &&
		       sched_getaffinity(thread, sizeof(its), &its) == 0 && CPU_EQUAL(&ours, &its) &&
		       getpriority(PRIO_PROCESS, thread) == getpriority(PRIO_PROCESS, 0);
	}
};

TEST_F(Threads, GuardedCallSurvivesWithEverySignalBlocked)
{
	Actor().run([&] {
		EXPECT_EQ(faulting_call(), -EFAULT);
		sigset_t all;
		sigfillset(&all);
		pthread_sigmask(SIG_BLOCK, &all, nullptr);
		EXPECT_EQ(faulting_call([] { EXPECT_TRUE(blocks(SIGTERM)); }), -EFAULT);
		EXPECT_TRUE(blocks(SIGSEGV) && blocks(SIGBUS));
		EXPECT_EQ(xpfo_call(bob, [](void *) {}, nullptr, nullptr), 0);
		EXPECT_TRUE(blocks(SIGSEGV) && blocks(SIGBUS));
	});
}

TEST_F(Threads, AbandonedCallLeavesTheCallersFloatingPointModes)
{
	Actor().run([&] {
		volatile double one = 1, three = 3;
		volatile long double long_one = 1;
		ASSERT_EQ(fesetround(FE_UPWARD), 0);
		const volatile double third = one / three;
		const volatile long double long_third = -long_one / three;
		EXPECT_EQ(faulting_call([] { fesetround(FE_DOWNWARD); }), -EFAULT);
		EXPECT_EQ(fegetround(), FE_UPWARD);
		EXPECT_TRUE(one / three == third && -long_one / three == long_third);
	});
}

TEST_F(Threads, AbandonedCallLeavesTheSignalStackArmed)
{
	SKIP_UNLESS(!under_sanitizer, "sanitizers have signal stacks of their own");
	std::vector<char> room(256 * KiB);
	Actor().run([&] {
		const int auto_disarm = INT_MIN;
		stack_t stack = {room.data(), auto_disarm, room.size()};
		ASSERT_EQ(sigaltstack(&stack, nullptr), 0);
		EXPECT_EQ(faulting_call(), -EFAULT);
		ASSERT_EQ(sigaltstack(nullptr, &stack), 0);
		EXPECT_EQ(stack.ss_sp, room.data());
	});
}

TEST_F(Threads, DestructorsOfAThreadThatEndsInsideMayFreeItsBlocks)
{
	static pthread_key_t once, twice;
	ASSERT_EQ(pthread_key_create(&once, xpfo_free), 0);
	ASSERT_EQ(pthread_key_create(&twice, [](void *block) { pthread_setspecific(once, block); }), 0);
	std::thread([&] {
		must(xpfo_enter(alice));
		pthread_setspecific(once, xpfo_malloc(64));
		pthread_setspecific(twice, xpfo_malloc(64));
	}).join();
	EXPECT_EQ(stats_of(alice).heap_bytes, 0U);
	EXPECT_EQ(stats_of(alice).threads, 0U);
	pthread_key_delete(once);
	pthread_key_delete(twice);
}

TEST_F(Threads, OrDestroyItsTenant)
{
	pthread_key_t key;
	ASSERT_EQ(pthread_key_create(
			  &key,
			  [](void *tenant) { EXPECT_EQ(xpfo_tenant_destroy(static_cast<xpfo_tenant *>(tenant)), 0); }),
	          0);
	std::thread([&] {
		must(xpfo_enter(alice));
		pthread_setspecific(key, alice);
	}).join();
	EXPECT_EQ(stats_of(pool).tenants, 1U);
	pthread_key_delete(key);
}

TEST_F(Threads, OrDestroyAnotherAndThenFree)
{
	pthread_key_t first, second;
	ASSERT_EQ(
		pthread_key_create(&first, [](void *other) { xpfo_tenant_destroy(static_cast<xpfo_tenant *>(other)); }),
		0);
	ASSERT_EQ(pthread_key_create(&second, xpfo_free), 0);
	std::thread([&] {
		must(xpfo_enter(alice));
		pthread_setspecific(first, bob);
		pthread_setspecific(second, xpfo_malloc(64));
	}).join();
	EXPECT_EQ(stats_of(pool).tenants, 1U);
	EXPECT_EQ(stats_of(alice).heap_bytes, 0U);
	pthread_key_delete(first);
	pthread_key_delete(second);
}

TEST_F(Threads, OrEnterInALaterRoundAndNotLeave)
{
	static pthread_key_t enters, delays;
	ASSERT_EQ(
		pthread_key_create(&enters, [](void *tenant) { must(xpfo_enter(static_cast<xpfo_tenant *>(tenant))); }),
		0);
	ASSERT_EQ(pthread_key_create(&delays, [](void *tenant) { pthread_setspecific(enters, tenant); }), 0);
	std::thread([&] {
		const Inside inside(bob);
		pthread_setspecific(delays, alice);
	}).join();
	EXPECT_EQ(stats_of(alice).enters, 1U);
	EXPECT_EQ(stats_of(alice).threads, 0U);
	pthread_key_delete(enters);
	pthread_key_delete(delays);
}

TEST_F(Threads, GuardedCallSurvivesInAChildThatResetItsSignals)
{
	EXPECT_EQ(faulting_call(), -EFAULT);
	EXPECT_EQ(status_of_fork([&] {
			  signal(SIGSEGV, SIG_DFL);
			  pool = nullptr;
			  rebuild();
			  EXPECT_EQ(faulting_call(), -EFAULT);
		  }),
	          0);
}

TEST_F(Threads, ProcessEndsWithItsLastThread)
{
	SKIP_UNLESS(!under_sanitizer, "sanitizers have threads of their own");
	// A thread of C's own, as pthread_exit() cannot unwind through the test's frames.
	static std::function<void()> use_a_pool;
	use_a_pool = [&] {
		pool = nullptr;
		rebuild();
		hot_pages(alice, MiB, 's');
	};
	const auto fork_and_end = [](void *) -> void * {
		const pid_t child = fork();
		if (child != 0)
			return reinterpret_cast<void *>(intptr_t{child});
		use_a_pool();
		return nullptr;
	};
	pthread_t thread;
	void *result = nullptr;
	fflush(nullptr);
	ASSERT_EQ(pthread_create(&thread, nullptr, fork_and_end, nullptr), 0);
	ASSERT_EQ(pthread_join(thread, &result), 0);
	const auto child = static_cast<pid_t>(reinterpret_cast<intptr_t>(result));
	int status = -1;
	if (!eventually([&] { return waitpid(child, &status, WNOHANG) == child; }))
		kill(child, SIGKILL);
	EXPECT_EQ(status, 0);
}

TEST_F(Threads, KeeperComesBackForTheNextUser)
{
	IN_OWN_PROCESS();
	destroy_pool();
	EXPECT_EQ(status_of_fork([&] {
			  Actor().run([&] {
				  rebuild();
				  must(xpfo_pages_free(alice, hot_pages(alice, 2 * huge_page, 's'), 2 * huge_page));
			  });
			  EXPECT_TRUE(eventually([] { return !keeper(); }));
			  EXPECT_EQ(pool_memory(), 0U);
			  char *pages = hot_pages(bob, MiB, 's');
			  EXPECT_TRUE(eventually([&] {
				  return exposure() == XPFO_EXPOSURE_UNBOUNDED || !kernel_can_read(host_address(pages));
			  }));
		  }),
	          0);
}

TEST_F(Threads, KeeperTakesNeitherPinningNorPriorityFromItsStarter)
{
	IN_OWN_PROCESS();
	start_keeper_from_a_lowly_worker();
	EXPECT_TRUE(eventually([&] { return fill(alloc_block(alice, 1), 1, 's') && keeper_is_like_main(); }));
}

// Without privilege a priority cannot be raised, so that keeper makes way for another.
TEST_F(Threads, NorKeepsItWithoutPrivilege)
{
	SKIP_UNLESS(opts.policy == XPFO_POLICY_BATCHED, "it takes seconds, and no policy is involved");
	IN_OWN_PROCESS();
	drop_privileges();
	start_keeper_from_a_lowly_worker();
	EXPECT_TRUE(eventually([&] { return fill(alloc_block(alice, 1), 1, 's') && keeper_is_like_main(); }));
}

// The kernel locks the pool's whole file for each of these calls, so none may be long.
TEST_F(Threads, LongCopyAndDestroyGoInSteps)
{
	Spy spy;
	const size_t len = 40 * MiB;
	const std::string text(len, 's');
	char *pages = alloc_pages(alice, len);
	EXPECT_GE(std::ranges::count(spy.syscalls_of([&] { must(xpfo_copy_to(alice, pages, text.data(), len)); }),
	                             "pwrite64"),
	          len / MiB);
	EXPECT_GE(std::ranges::count(spy.syscalls_of([&] { must(xpfo_tenant_destroy(alice)); }), "fallocate"), 2);
}

TEST_F(Threads, AllocationAtThePoolsCapDoesNotWaitForALongCopy)
{
	opts.max_bytes = 4 * MiB;
	rebuild();
	char *pages = alloc_pages(alice, MiB);
	const std::string text(MiB, 's');
	must(xpfo_pages_free(alice, alloc_pages(alice, 2 * MiB), 2 * MiB));
	Spy copier;
	copier.start_and_hold_at("pwrite64", nullptr, [&] { return xpfo_copy_to(alice, pages, text.data(), MiB); });
	alloc_pages(bob, 3 * MiB);
	copier.release();
	EXPECT_EQ(copier.finish(), 0);
}
