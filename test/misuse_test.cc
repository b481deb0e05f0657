// SPDX-License-Identifier: MIT
// G6: misuse of the heap, and protection that cannot be restored, abort with one line.
#include "scene.h"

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
	EXPECT_FATAL(xpfo_free(block), "alice.*bob|bob.*alice");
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

TEST_F(Fatal, FreeOutsideATenant)
{
	char *block = alloc_block(alice, 8);
	EXPECT_FATAL(xpfo_free(block), "no tenant|outside");
	const Inside inside(alice);
	xpfo_free(block);
}

TEST_F(Fatal, TenantThatCannotBeClosed)
{
	SKIP_UNLESS(opts.isolation != XPFO_ISOLATE_THREADS, "with keys, closing makes no system call");
	alloc_block(alice, 8);
	const Inside inside(alice);
	EXPECT_FATAL((deny_syscalls({"mprotect", "pkey_mprotect", "mmap", "munmap"}), xpfo_leave()), "close");
}
