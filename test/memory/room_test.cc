// SPDX-License-Identifier: MIT
// Requests that fit are not refused, and records do not outgrow the memory that they are about.
#include "kernel.h"

#include <malloc.h>

using Room = Scene;

TEST_F(Room, ReallocGrowsInPlaceAtTheTenantsCap)
{
	SKIP_UNLESS(!under_asan, "realloc always moves under ASan");
	const Inside inside(make_tenant("capped", 16 * MiB));
	void *first = xpfo_malloc(5 * MiB), *second = xpfo_malloc(8 * MiB);
	xpfo_free(first);
	EXPECT_EQ(xpfo_realloc(second, 13 * MiB), second);
}

TEST_F(Room, ReallocGrowsInPlaceAtThePoolsCap)
{
	SKIP_UNLESS(!under_asan, "realloc always moves under ASan");
	opts.max_bytes = 16 * MiB;
	rebuild();
	char *his = alloc_block(bob, 5 * MiB);
	const Inside inside(alice);
	void *hers = xpfo_malloc(8 * MiB);
	must(xpfo_tenant_free(bob, his));
	EXPECT_EQ(xpfo_realloc(hers, 13 * MiB), hers);
}

TEST_F(Room, TwoThreadsBothGetWhatAThirdTenantHasCached)
{
	opts.max_bytes = 64 * MiB;
	for (int round = 0; round < 4; round++) {
		rebuild();
		xpfo_tenant *hoarder = make_tenant();
		must(xpfo_pages_free(hoarder, fill(alloc_pages(hoarder, 64 * MiB), 64 * MiB, 1), 64 * MiB));
		in_parallel(2, [&](int second) {
			void *pages = nullptr;
			for (size_t done = 0, step = second ? MiB : 8 * MiB; done < 24 * MiB; done += step)
				EXPECT_EQ(xpfo_pages_alloc(second ? bob : alice, step, &pages), 0) << xpfo_last_error();
		});
	}
}

TEST_F(Room, PagesThatWentToDestroyedTenantsLeaveNoRecords)
{
	SKIP_UNLESS(!under_sanitizer && !allocates_eagerly(), "it takes libc's malloc, and untouched pages");
	must(xpfo_tenant_set_cap(alice, 2 * MiB));
	const auto in_malloc = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
	const size_t before = in_malloc();
	for (int i = 0; i < 1500; i++) {
		xpfo_tenant *request = make_tenant();
		must(xpfo_tenant_free(alice, alloc_block(alice, MiB)));
		give(request, take(alice, alloc_pages(alice, MiB), MiB), MiB);
		must(xpfo_tenant_destroy(request));
	}
	EXPECT_LT(in_malloc(), before + 2 * MiB);
}
