// SPDX-License-Identifier: MIT
// Wiping on free, and locking against swap.
#include "scene.h"

#include <fcntl.h>
#include <linux/kernel-page-flags.h>
#include <sys/auxv.h>
#include <sys/resource.h>

class Wipe : public Scene
{
protected:
	// Frees a secret in every way there is, and counts the ways after which its tenant can still read some of it.
	int remains(unsigned flags)
	{
		xpfo_tenant *tenant = make_tenant("keeper", 0, flags);
		int count = 0;
		const auto check = [&](char *secret, size_t size, bool inside, const std::function<void()> &release) {
			fill(secret, size, 's');
			must(xpfo_switch(inside ? tenant : nullptr));
			release();
			must(xpfo_switch(tenant));
			count += try_load(secret) == 's' || try_load(secret + size - 1) == 's';
			xpfo_leave();
		};
		for (const size_t size : {size_t{48}, size_t{5000}, MiB}) {
			char *block = nullptr;
			const auto fresh = [&] {
				block = alloc_block(tenant, size);
				alloc_block(tenant, size); // keeps its page in use, and stops it from growing in place
				return block;
			};
			check(fresh(), size, true, [&] { xpfo_free(block); });
			check(fresh(), size, false, [&] { must(xpfo_tenant_free(tenant, block)); });
			check(fresh(), size, true, [&] { xpfo_free(xpfo_realloc(block, 4 * size)); });
		}
		for (const bool inside : {true, false}) {
			char *pages = alloc_pages(tenant, 2 * page);
			check(pages, 2 * page, inside, [&] { must(xpfo_pages_free(tenant, pages, 2 * page)); });
		}
		return count;
	}
};

TEST_F(Wipe, LeavesNothingOfAFreedSecret)
{
	EXPECT_EQ(remains(XPFO_TENANT_WIPE), 0);
}

TEST_F(Wipe, SameTestFindsTheSecretWithoutIt)
{
	EXPECT_GT(remains(0), 0);
}

TEST_F(Wipe, CoversTheTailOfAShrunkBlock)
{
	const Inside inside(make_tenant("keeper", 0, XPFO_TENANT_WIPE));
	char *block = static_cast<char *>(memset(xpfo_malloc(MiB), 's', MiB));
	xpfo_free(xpfo_realloc(block, MiB / 4));
	EXPECT_NE(try_load(block + MiB - 1), 's');
}

class Lock : public Scene
{
protected:
	void SetUp() override
	{
		rebuild();
		keeper = make_tenant("keeper", 0, XPFO_TENANT_LOCK);
	}

	static bool locked(char *addr)
	{
		return (mapping_field(addr, "VmFlags") + mapping_field(host_address(addr), "VmFlags")).find(" lo") !=
		       std::string::npos;
	}

	xpfo_tenant *keeper = nullptr;
};

TEST_F(Lock, CoversEveryKindOfMemoryAndNoNextOwner)
{
	for (char *addr :
	     {alloc_block(keeper, 8), alloc_pages(keeper, page), give(keeper, alloc_host(pool, page), page)})
		EXPECT_TRUE(locked(fill(addr, 8, 's')));
	must(xpfo_tenant_destroy(keeper));
	EXPECT_FALSE(locked(alloc_pages(make_tenant(), page)));
}

TEST_F(Lock, PagesCanStillBeDiscardedTakenAndReturned)
{
	char *pages = fill(alloc_pages(keeper, 3 * page), 3 * page, 's');
	EXPECT_EQ(xpfo_pages_discard(keeper, pages, page), 0);
	EXPECT_TRUE(holds(pages, page, 0) && locked(pages));
	EXPECT_EQ(xpfo_host_free(pool, take(keeper, pages + 2 * page, page), page), 0);
	must(xpfo_pages_free(keeper, pages, 2 * page));
	must(xpfo_tenant_trim(keeper));
	EXPECT_EQ(pool_memory(), 0U);
}

TEST_F(Lock, PastTheLimitIsAnErrorThatNamesIt)
{
	IN_OWN_PROCESS();
	set_limit(RLIMIT_MEMLOCK, 16 * page);
	drop_privileges();
	char *pages = fill(alloc_pages(keeper, 8 * page), 8 * page, 's');
	char *host = host_pages(32 * page, 'h');
	void *out;
	EXPECT_EQ(xpfo_pages_alloc(keeper, 32 * page, &out), -ENOMEM);
	EXPECT_THAT(xpfo_last_error(), HasSubstr("RLIMIT_MEMLOCK"));
	EXPECT_EQ(xpfo_tenant_malloc(keeper, 32 * page, &out), -ENOMEM);
	EXPECT_EQ(xpfo_give(keeper, host, 32 * page, &out), -ENOMEM);
	EXPECT_TRUE(all_bytes_are(host, 32 * page, 'h'));
	EXPECT_EQ(stats_of(keeper).bytes, 8 * page);
	EXPECT_TRUE(holds(pages, 8 * page, 's'));

	must(xpfo_tenant_destroy(keeper));
	EXPECT_EQ(xpfo_pages_alloc(make_tenant("next", 0, XPFO_TENANT_LOCK), 12 * page, &out), 0);
}

// The kernel's flags for the frame that is mapped at addr, or 0 without the privilege to read them.
static uint64_t frame_flags(const void *addr)
{
	const auto entry = [](const char *table, uint64_t index) {
		uint64_t value = 0;
		const int file = open(table, O_RDONLY | O_CLOEXEC);
		const bool got = pread(file, &value, sizeof(value), static_cast<off_t>(index * sizeof(value))) > 0;
		close(file);
		return got ? value : 0;
	};
	const uint64_t frame = entry("/proc/self/pagemap", reinterpret_cast<uintptr_t>(addr) / getauxval(AT_PAGESZ)) &
	                       ((1ULL << 55) - 1);
	return frame ? entry("/proc/kpageflags", frame) : 0;
}

TEST_F(Lock, CoversPagesThatCameFromAHugePage)
{
	NEED_FEATURE(pool, XPFO_FEATURE_HUGE_PAGES);
	xpfo_tenant *locked = make_tenant("locked", 0, XPFO_TENANT_LOCK);
	char *gift = give(locked, take(bob, hot_pages(bob, huge_page, 's'), 4 * page), 4 * page);
	const Inside inside(locked);
	EXPECT_TRUE(all_bytes_are(gift, 4 * page, 's'));
	SKIP_UNLESS(frame_flags(gift), "reading the flags of frames takes privilege");
	// mlock skips a part of a huge page.
	EXPECT_EQ(frame_flags(gift) & 1 << KPF_THP, 0U);
}
