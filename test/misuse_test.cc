// SPDX-License-Identifier: MIT
// G6: misuse of the heap, and protection that cannot be restored, abort with one line.
#include "scene.h"

#include <sys/resource.h>
#include <utility>
#include <xpfo/fault.h>

// The parameter is a block's size.
class Misuse : public Scene, public testing::WithParamInterface<size_t>
{
protected:
	void SetUp() override
	{
		rebuild();
		must(xpfo_enter(alice));
		block = heap_alloc(GetParam());
		heap_alloc(GetParam());
	}

	char *block = nullptr;
};

INSTANTIATE_TEST_SUITE_P(, Misuse, testing::Values(48, MiB),
                         [](const auto &test) { return test.param < MiB ? "small" : "large"; });

TEST_P(Misuse, DoubleFree)
{
	xpfo_free(block);
	EXPECT_FATAL(xpfo_free(block), "double free");
}

TEST_P(Misuse, DoubleFreeAcrossThreads)
{
	Actor().run([&] { must(xpfo_tenant_free(alice, block)); });
	EXPECT_FATAL(xpfo_free(block), "double free");
	EXPECT_FATAL(xpfo_tenant_free(alice, block), "double free");
}

TEST_P(Misuse, InteriorPointer)
{
	EXPECT_FATAL(xpfo_free(block + GetParam() / 3), "interior");
	xpfo_free(block);
}

TEST_P(Misuse, AnotherTenantsBlock)
{
	must(xpfo_switch(bob));
	EXPECT_FATAL(xpfo_free(block), "bob.*cross-tenant.*alice");
	EXPECT_EQ(xpfo_tenant_free(alice, block), 0);
}

// A guarded call reports the line in place of aborting, which makes many cases cheap.
TEST_P(Misuse, EveryCallChecksEveryKindOfPointer)
{
	void (*const calls[])(void *) = {
		xpfo_free,
		[](void *ptr) { xpfo_usable_size(ptr); },
		[](void *ptr) { EXPECT_EQ(xpfo_realloc(ptr, 8), ptr) << "returned"; },
		[](void *ptr) { xpfo_tenant_free(xpfo_current(), ptr); },
	};
	const size_t size = GetParam();
	const std::function<char *(xpfo_tenant *)> pointers[] = {
		[&](xpfo_tenant *) { return block; },
		[&](xpfo_tenant *) { return reinterpret_cast<char *>(this); },
		[&](xpfo_tenant *) { return alloc_host(pool, page); },
		[&](xpfo_tenant *tenant) { return alloc_pages(tenant, page); },
		[&](xpfo_tenant *tenant) { return give(tenant, alloc_host(pool, page), page); },
		[&](xpfo_tenant *) { return heap_alloc(size) + 1; },
		[&](xpfo_tenant *) { return heap_alloc(size) + size / 3; },
		[&](xpfo_tenant *) { return heap_alloc(size) + size / 2; },
		[&](xpfo_tenant *) { return heap_alloc(size) + 3 * size; },
		[&](xpfo_tenant *) { return heap_alloc(size) + 20 * MiB; },
		[&](xpfo_tenant *) { return host_address(heap_alloc(size)); },
		[&](xpfo_tenant *) {
			char *freed = heap_alloc(size);
			return xpfo_free(freed), freed;
		},
		[&](xpfo_tenant *tenant) {
			char *freed = heap_alloc(size);
			return xpfo_free(freed), must(xpfo_tenant_trim(tenant)), freed;
		},
	};
	for (const auto &make_pointer : pointers) {
		SCOPED_TRACE(&make_pointer - pointers);
		for (const auto call : calls) {
			xpfo_tenant *culprit = make_tenant("culprit");
			must(xpfo_switch(culprit));
			char *ptr = make_pointer(culprit);
			xpfo_fault fault = {};
			ASSERT_EQ(xpfo_call(culprit, call, ptr, &fault), -EFAULT);
			EXPECT_EQ(fault.kind, XPFO_FAULT_MISUSE);
			EXPECT_EQ(fault.addr, ptr);
			EXPECT_THAT(fault.message, HasSubstr("culprit"));
			xpfo_leave();
			EXPECT_EQ(xpfo_tenant_destroy(culprit), 0);
		}
	}
}

using Fatal = Scene;

TEST_F(Fatal, FreeOfAWildPointer)
{
	const Inside inside(alice);
	EXPECT_FATAL(xpfo_free(this), "wild");
}

TEST_F(Fatal, FreeOfPages)
{
	const Inside inside(alice);
	EXPECT_FATAL(xpfo_free(alloc_pages(alice, page)), "not a heap block");
}

TEST_F(Fatal, FreeOutsideATenant)
{
	char *block = alloc_block(alice, 8);
	EXPECT_FATAL(xpfo_free(block), "outside its owner.*alice");
	const Inside inside(alice);
	xpfo_free(block);
}

TEST_F(Fatal, TenantThatCannotBeClosed)
{
	SKIP_UNLESS(opts.isolation != XPFO_ISOLATE_THREADS, "with keys, closing makes no system call");
	alloc_block(alice, 8);
	const Inside inside(alice);
	EXPECT_FATAL((deny_syscalls({"mprotect", "pkey_mprotect"}), xpfo_leave()), "protection cannot be restored");
}

TEST_F(Fatal, FramesThatCannotBeWiped)
{
	fill(alloc_pages(alice, page), page, 's');
	EXPECT_FATAL((deny_syscalls({"fallocate"}), xpfo_tenant_destroy(alice)), "cannot be wiped");
}

TEST_F(Fatal, WriteProtectionThatCannotBeRestored)
{
	NEED_FEATURE(pool, XPFO_FEATURE_USERFAULTFD);
	must(xpfo_write_protect(alice, alloc_pages(alice, page), page));
	EXPECT_FATAL((deny_syscalls({"ioctl"}), xpfo_tenant_destroy(alice)), "write-protection cannot be restored");
}

static void exhaust_malloc()
{
	set_limit(RLIMIT_DATA, 1);
	static void *volatile leaked;
	for (size_t size = 2048; size > 0; size -= 8)
		do
			leaked = malloc(size);
		while (leaked);
}

TEST_F(Fatal, BlockThatCannotBeChecked)
{
	SKIP_UNLESS(!under_sanitizer, "sanitizers die when they run out of memory");
	char *block = nullptr;
	Actor other;
	must(other.enter(alice));
	other.run([&] { block = heap_alloc(8); });
	const Inside inside(alice);
	EXPECT_FATAL((exhaust_malloc(), xpfo_free(block)), "malloc has no memory");
}

#ifdef __x86_64__
// Frees a block with the trap flag set, and calls interruption after that many instructions.
// Returns false, without calling it, if the free is shorter than that.
static bool free_interrupted(void *block, int instructions, std::function<void()> interruption)
{
	static constexpr greg_t trap_flag = 0x100;
	static volatile int left;
	static std::function<void()> pending;
	left = instructions;
	pending = std::move(interruption);

	struct sigaction action = {};
	action.sa_flags = SA_SIGINFO;
	action.sa_sigaction = [](int, siginfo_t *, void *context) {
		greg_t &flags = static_cast<ucontext_t *>(context)->uc_mcontext.gregs[REG_EFL];
		left = left - 1;
		flags = left > 0 ? flags | trap_flag : flags & ~trap_flag;
		if (left == 0)
			std::exchange(pending, nullptr)();
	};
	sigaction(SIGTRAP, &action, nullptr);
	asm volatile("int3" ::: "memory");
	xpfo_free(block);
	left = -1;
	return !pending;
}

TEST_F(Fatal, RacingDoubleFreeIsCaughtAtEveryInstruction)
{
	SKIP_UNLESS(!under_sanitizer, "sanitizers hold signals back");
	testing::internal::CaptureStderr();
	int status = SIGABRT;
	for (int instructions = 1; testing::KilledBySignal(SIGABRT)(status); instructions++) {
		status = status_of_fork([&] {
			pool = nullptr;
			rebuild();
			Actor rival;
			must(xpfo_enter(alice));
			must(rival.enter(alice));
			char *block = heap_alloc(48);
			heap_alloc(48);
			xpfo_free(heap_alloc(48));
			if (!free_interrupted(block, instructions, [&] { rival.run([=] { xpfo_free(block); }); }))
				return;
			xpfo_leave();
			must(xpfo_tenant_trim(alice));
			ADD_FAILURE() << "missed after " << instructions << " instructions";
		});
	}
	const std::string lines = testing::internal::GetCapturedStderr();
	EXPECT_EQ(status, 0);
	EXPECT_THAT(lines, testing::MatchesRegex("(xpfo: [^\n]*double free[^\n]*\n)+"));
	EXPECT_THAT(lines, HasSubstr("two threads freed one block at once"));
}

using RacingFree = Scene;

TEST_F(RacingFree, InGuardedCallsEndsACallAndNotTheProcess)
{
	SKIP_UNLESS(!under_sanitizer, "sanitizers hold signals back");
	IN_OWN_PROCESS();
	Actor rival;
	// The first block stays, or goes so that the free empties a slab that is not the first of its class.
	for (const int blocks : {2, 1}) {
		bool interrupted = true;
		for (int instructions = 1; interrupted; instructions++) {
			xpfo_tenant *tenant = make_tenant();
			int rivals_result = 0;
			std::function<void()> body = [&] {
				std::vector<char *> slab(page / 48);
				std::ranges::generate(slab, [] { return heap_alloc(48); });
				heap_alloc(48);
				std::for_each(slab.begin() + blocks, slab.end(), xpfo_free);
				interrupted = free_interrupted(slab[0], instructions, [&] {
					rival.start([&, block = slab[0]] {
						return rivals_result = xpfo_call(tenant, xpfo_free, block, nullptr);
					});
					// It may be waiting for a lock that this thread holds.
					for (int i = 0; i < 100 && !rival.finished(); i++)
						std::this_thread::sleep_for(20us);
				});
				if (interrupted)
					rival.finish();
			};
			const int result = xpfo_call(
				tenant, [](void *arg) { (*static_cast<std::function<void()> *>(arg))(); }, &body,
				nullptr);
			if (result != 0 && interrupted && !rival.finished())
				rival.finish();
			EXPECT_TRUE(!interrupted || result == -EFAULT || rivals_result == -EFAULT) << instructions;
			must(xpfo_tenant_retire(tenant, patience));
			must(xpfo_tenant_destroy(tenant));
			interrupted = interrupted && instructions < 150;
		}
	}
}
#endif
