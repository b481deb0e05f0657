// SPDX-License-Identifier: MIT
// Children, however they were made, and the program's own fork handlers.
#include "scene.h"

#include <fcntl.h>
#include <fstream>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <xpfo/batch.h>
#include <xpfo/fault.h>
#include <xpfo/hooks.h>

namespace
{

std::function<void()> before_fork, in_child;

// This runs before any library's constructor, so these handlers come between libxpfo's and the fork itself.
void watch_forks_first(int, char **, char **)
{
	pthread_atfork([] { before_fork ? before_fork() : void(); }, nullptr, [] { in_child ? in_child() : void(); });
}

__attribute__((section(".preinit_array"), used)) auto *const preinit = watch_forks_first;

pid_t raw_clone(unsigned long flags)
{
	return static_cast<pid_t>(syscall(SYS_clone, flags | SIGCHLD, 0, 0, 0, 0));
}

} // namespace

class Children : public Scene
{
protected:
	void SetUp() override
	{
		SKIP_UNLESS(!under_sanitizer,
		            "sanitizers know only of fork, and of handlers that come after their own");
		rebuild();
		secret = fill(alloc_pages(alice, page), page, 's');
	}

	void TearDown() override
	{
		before_fork = in_child = nullptr;
		Scene::TearDown();
	}

	void expect_nothing_inherited()
	{
		char byte;
		EXPECT_EQ(xpfo_current(), nullptr);
		EXPECT_EQ(xpfo_owner(secret), nullptr);
		EXPECT_EQ(xpfo_malloc(8), nullptr);
		EXPECT_EQ(xpfo_copy_from(alice, &byte, secret, 1), -ESTALE);
		EXPECT_EQ(xpfo_call(alice, [](void *) {}, nullptr, nullptr), -ESTALE);
		EXPECT_EQ(xpfo_tenant_destroy(alice), -ESTALE);
		EXPECT_EQ(xpfo_pool_destroy(pool), -ESTALE);
		EXPECT_EQ(pool_mappings(), 0U);
	}

	void use_a_pool_of_its_own()
	{
		xpfo_pool *own = nullptr;
		xpfo_tenant *tenant = nullptr;
		must(xpfo_pool_create(&opts, &own));
		must(xpfo_tenant_create(own, nullptr, &tenant));
		char *block = fill(alloc_block(tenant, 8), 8, 'c');
		EXPECT_TRUE(holds(block, 8, 'c') && access_to(block) == Access::none);
		must(xpfo_pool_destroy(own));
	}

	// The child runs body, and must pass it.
	static void expect_child(pid_t child, const std::function<void()> &body)
	{
		if (child == 0) {
			alarm(60);
			EXPECT_NO_THROW(body());
			fflush(nullptr);
			_exit(HasFailure());
		}
		int status = -1;
		ASSERT_EQ(waitpid(child, &status, 0), child);
		EXPECT_EQ(status, 0);
	}

	char *secret = nullptr;
};

TEST_F(Children, HandlesAreStaleHoweverTheChildWasMade)
{
	IN_OWN_PROCESS();
	must(xpfo_sync(pool));
	const std::function<pid_t()> ways[] = {fork, _Fork, [] { return raw_clone(0); },
	                                       [] { return raw_clone(CLONE_FILES); }};
	for (const auto &make_child : ways) {
		must(xpfo_enter(alice));
		xpfo_free(xpfo_malloc(8));
		fflush(nullptr);
		expect_child(make_child(), [&] { expect_nothing_inherited(); });
		xpfo_leave();
		char byte = 0;
		must(xpfo_copy_from(alice, &byte, secret, 1));
		EXPECT_EQ(byte, 's');
	}
}

TEST_F(Children, ChildOfRawForkClosesThePoolsFileAtItsFirstCall)
{
	IN_OWN_PROCESS();
	const auto make_child = [] {
		fflush(nullptr);
		expect_child(_Fork(), [] {
			xpfo_leave();
			EXPECT_EQ(pool_memory(), 0U);
		});
	};
	make_child();
	Actor().run(make_child);
	// This is the state of a server that has dropped root.
	drop_privileges();
	ASSERT_EQ(prctl(PR_SET_DUMPABLE, 0), 0);
	fflush(nullptr);
	expect_child(_Fork(), [] {
		xpfo_leave();
		for (int fd = 0; fd < 64; fd++)
			EXPECT_LE(fcntl(fd, F_GETSIG), 0) << "descriptor " << fd << " still has the library's tag";
	});
}

TEST_F(Children, ParentsAddressesFaultAndAreNotUsedAgain)
{
	std::vector<char *> old = {secret};
	for (int i = 0; i < 40; i++) {
		xpfo_tenant *tenant = make_tenant();
		old.push_back(alloc_block(tenant, 8));
		must(xpfo_tenant_destroy(tenant));
	}
	fflush(nullptr);
	expect_child(fork(), [&] {
		xpfo_pool *own = nullptr;
		xpfo_tenant *tenant = nullptr;
		must(xpfo_pool_create(&opts, &own));
		for (int i = 0; i < 40; i++) {
			must(xpfo_tenant_create(own, nullptr, &tenant));
			alloc_block(tenant, 8);
		}
		for (char *addr : old)
			EXPECT_EQ(xpfo_owner(addr), nullptr);
		for (const auto use : {+[](void *addr) { load(addr); }, xpfo_hook_free}) {
			xpfo_fault fault;
			must(xpfo_tenant_create(own, nullptr, &tenant));
			EXPECT_EQ(xpfo_call(tenant, use, secret, &fault), -EFAULT);
			EXPECT_THAT(fault.message, HasSubstr("parent process"));
		}
	});
}

TEST_F(Children, ThreadThatForkedIsOutsideEvenIfAnotherMakesTheFirstCall)
{
	IN_OWN_PROCESS();
	SKIP_UNLESS(running_threads() == 1, "after _Fork, libc can start a thread only if the parent had no other");
	must(xpfo_enter(alice));
	xpfo_free(xpfo_malloc(8));
	fflush(nullptr);
	expect_child(_Fork(), [&] {
		Actor().run([&] { use_a_pool_of_its_own(); });
		void *block = xpfo_hook_malloc(8);
		EXPECT_TRUE(can_store(block));
		xpfo_hook_free(block);
		expect_nothing_inherited();
		use_a_pool_of_its_own();
	});
}

TEST_F(Children, HandlerThatRunsBeforeOursFindsHandlesStale)
{
	in_child = [&] {
		expect_nothing_inherited();
		EXPECT_EQ(pool_memory(), 0U);
		pool = nullptr;
		rebuild();
	};
	EXPECT_EQ(status_of_fork([&] { EXPECT_TRUE(holds(alloc_pages(alice, page), page, 0)); }), 0);
	EXPECT_TRUE(holds(secret, page, 's'));
}

TEST_F(Children, HandlerThatRunsAfterOursMayUseTheLibrary)
{
	before_fork = [&] {
		xpfo_batch *batch = nullptr;
		must(xpfo_batch_create(nullptr, &batch));
		must(xpfo_batch_destroy(batch));
		use_a_pool_of_its_own();
	};
	EXPECT_EQ(status_of_fork([&] { use_a_pool_of_its_own(); }), 0);
}

TEST_F(Children, HandlerMayWaitForAThreadThatIsUsingTheLibrary)
{
	Actor holder_of_a_lock;
	before_fork = [&] { holder_of_a_lock.run([&] { use_a_pool_of_its_own(); }); };
	EXPECT_EQ(status_of_fork([&] { expect_nothing_inherited(); }), 0);
}

TEST_F(Children, ChildThatIsMadeWhileASegmentIsMappedGetsNoneOfIt)
{
	Spy maker;
	xpfo_pool *other = nullptr;
	must(xpfo_pool_create(&opts, &other));
	maker.start_and_hold_at("madvise", nullptr, [&] { return alloc_host(other, page) == nullptr; });
	EXPECT_EQ(status_of_fork([] {
			  std::ifstream maps("/proc/self/maps");
			  for (std::string line; getline(maps, line);) {
				  char *end;
				  const size_t start = strtoul(line.c_str(), &end, 16);
				  EXPECT_TRUE(line.find("/memfd:") == std::string::npos ||
			                      strtoul(end + 1, nullptr, 16) - start == page)
					  << line;
			  }
		  }),
	          0);
	maker.release();
	EXPECT_EQ(maker.finish(), 0);
	must(xpfo_pool_destroy(other));
}
