// SPDX-License-Identifier: MIT
// The library's own records, which it keeps in the C library's heap.
#include "kernel.h"

#include <malloc.h>

class Records : public Scene
{
protected:
	void SetUp() override
	{
		SKIP_UNLESS(!under_sanitizer, "a sanitizer's malloc keeps no such statistics");
		rebuild();
	}

	static size_t host_heap()
	{
		const struct mallinfo2 heap = mallinfo2();
		return heap.uordblks + heap.hblkhd;
	}
};

TEST_F(Records, OfPagesShrinkWithTheTenant)
{
	SKIP_UNLESS(!allocates_eagerly(), "this policy would make all of it resident");
	alloc_pages(alice, page);
	const size_t before = host_heap(), len = 512 * MiB;
	char *pages = alloc_pages(alice, len);
	const size_t grown = host_heap() - before;
	must(xpfo_pages_free(alice, pages, len));
	must(xpfo_tenant_trim(alice));
	EXPECT_LT(host_heap(), before + grown / 8);
}

TEST_F(Records, OfBlocksShrinkWithTheTenant)
{
	std::vector<void *> blocks(16 * KiB);
	const size_t before = host_heap();
	const Inside inside(alice);
	std::ranges::generate(blocks, [] { return xpfo_malloc(KiB); });
	const size_t grown = host_heap() - before;
	std::ranges::for_each(blocks, xpfo_free);
	must(xpfo_tenant_trim(alice));
	EXPECT_LT(host_heap(), before + grown / 4);
}

TEST_F(Records, NeverPassTheTenantsCap)
{
	const size_t cap = 256 * KiB, before = host_heap();
	const Inside inside(make_tenant("sparse", cap));
	size_t blocks = 0;
	while (xpfo_aligned_alloc(16 * MiB, 1))
		blocks++;
	EXPECT_GT(blocks, 0U);
	EXPECT_LE(host_heap(), before + cap);
}
