// SPDX-License-Identifier: MIT
// The allocator hooks and host scopes.
#include "support/harness.h"

#include <thread>
#include <xpfo/fault.h>
#include <xpfo/hooks.h>

namespace
{

using Hooks = PoolTest;

// The tenant that a new block would belong to.
xpfo_tenant *next_owner()
{
	void *block = xpfo_hook_malloc(40), *zeroed = xpfo_hook_calloc(5, 8), *grown = xpfo_hook_realloc(nullptr, 40);
	xpfo_tenant *owner = xpfo_owner(block);

	EXPECT_TRUE(all_bytes_are(zeroed, 40, 0));
	for (void *each : {block, zeroed, grown}) {
		EXPECT_EQ(xpfo_owner(each), owner);
		EXPECT_GE(xpfo_hook_usable_size(each), 40U);
		xpfo_hook_free(each);
	}
	return owner;
}

TEST_F(Hooks, FollowTheCurrentTenantAndNestedScopes)
{
	xpfo_tenant *tenant = make_tenant();
	EXPECT_EQ(next_owner(), nullptr);
	const Inside inside(tenant);
	EXPECT_EQ(next_owner(), tenant);

	xpfo_host_scope_begin();
	xpfo_host_scope_begin();
	xpfo_host_scope_end();
	must(xpfo_switch(tenant));
	EXPECT_EQ(next_owner(), nullptr);
	EXPECT_EQ(xpfo_owner(xpfo_malloc(1)), tenant);
	xpfo_host_scope_end();
	EXPECT_EQ(next_owner(), tenant);
}

TEST_F(Hooks, AScopeBelongsToOneThread)
{
	xpfo_tenant *tenant = make_tenant();
	xpfo_host_scope_begin();
	std::thread([&] {
		const Inside inside(tenant);
		EXPECT_EQ(next_owner(), tenant);
	}).join();
	xpfo_host_scope_end();
}

TEST_F(Hooks, ABlockNeverChangesSides)
{
	xpfo_tenant *tenant = make_tenant();
	void *global = memset(xpfo_hook_malloc(8), 'g', 8);
	const Inside inside(tenant);
	void *secret = memset(xpfo_hook_malloc(8), 's', 8);

	global = xpfo_hook_realloc(global, MiB);
	xpfo_host_scope_begin();
	secret = xpfo_hook_realloc(secret, MiB);
	EXPECT_EQ(xpfo_owner(global), nullptr);
	EXPECT_EQ(xpfo_owner(secret), tenant);
	EXPECT_TRUE(all_bytes_are(global, 8, 'g') && all_bytes_are(secret, 8, 's'));

	EXPECT_EQ(xpfo_hook_realloc(global, 0), nullptr);
	EXPECT_EQ(xpfo_hook_realloc(secret, 0), nullptr);
	xpfo_host_scope_end();
	EXPECT_EQ(stats_of(tenant).heap_bytes, 0U);
	xpfo_hook_free(nullptr);
	EXPECT_EQ(xpfo_hook_usable_size(nullptr), 0U);
}

TEST_F(Hooks, AFullTenantDoesNotSpill)
{
	const Inside inside(make_tenant("small", MiB));
	errno = 0;
	EXPECT_EQ(xpfo_hook_malloc(2 * MiB), nullptr);
	EXPECT_EQ(errno, ENOMEM);
	EXPECT_EQ(xpfo_hook_calloc(2, MiB), nullptr);
	EXPECT_EQ(xpfo_hook_realloc(xpfo_hook_malloc(1), 2 * MiB), nullptr);
}

TEST_F(Hooks, AFaultEndsTheScopesThatItCutShort)
{
	IN_OWN_PROCESS();
	const auto stray_in_scope = [](void *closed) {
		xpfo_host_scope_begin();
		*static_cast<volatile char *>(closed) = 1;
	};
	xpfo_tenant *victim = make_tenant();
	ASSERT_EQ(xpfo_call(make_tenant(), stray_in_scope, alloc_pages(victim, page), nullptr), -EFAULT);

	const Inside inside(victim);
	EXPECT_EQ(next_owner(), victim);
}

TEST_F(Hooks, MisuseAborts)
{
	char *block = alloc_block(make_tenant("alice"), 16);
	EXPECT_FATAL(xpfo_hook_free(block), "alice");
	const Inside inside(make_tenant("bob"));
	EXPECT_FATAL(xpfo_hook_free(block), "alice");
	EXPECT_FATAL(xpfo_hook_free(xpfo_hook_realloc(block, 32)), "alice");
	EXPECT_FATAL(xpfo_host_scope_end(), "no host scope");
}

} // namespace
