// SPDX-License-Identifier: MIT
// Placing a tenant's frames on a node.
#include "scene.h"

#include <numa.h>
#include <numaif.h>

static int create_on_node(xpfo_pool *pool, unsigned node, xpfo_tenant **out)
{
	xpfo_tenant_opts placed = tenant_opts("placed", 0, XPFO_TENANT_ON_NODE);
	placed.node = node;
	return xpfo_tenant_create(pool, &placed, out);
}

using AnyMachine = Scene;

TEST_F(AnyMachine, TakesTheLocalNodeAndRefusesOneThatDoesNotExist)
{
	EXPECT_TRUE(holds(alloc_pages(make_tenant("local", 0, XPFO_TENANT_LOCAL_NODE), page), page, 0));
	for (const unsigned node : {1000U, ~0U}) {
		EXPECT_EQ(create_on_node(pool, node, &alice), -EINVAL);
		EXPECT_THAT(xpfo_last_error(), HasSubstr("node"));
	}
}

TEST_F(AnyMachine, ChosenNodeWithoutPlacementIsRefusedOnlyIfThereAreSeveral)
{
	opts.disabled_features |= 1U << XPFO_FEATURE_NUMA;
	rebuild();
	EXPECT_EQ(create_on_node(pool, 0, &alice), numa_max_node() > 0 ? -EOPNOTSUPP : 0);
}

class Numa : public Scene
{
protected:
	void SetUp() override
	{
		const bool several = numa_available() == 0 && numa_num_task_nodes() > 1;
		ASSERT_TRUE(several || !required("numa"));
		SKIP_UNLESS(several, "this machine has one node");
		opts.disabled_features &= ~(1U << XPFO_FEATURE_NUMA);
		rebuild();
		NEED_FEATURE(pool, XPFO_FEATURE_NUMA);
	}

	static int node_of(char *addr)
	{
		const Inside inside(xpfo_owner(addr));
		store(addr);
		int node = -1;
		EXPECT_EQ(get_mempolicy(&node, nullptr, 0, addr, MPOL_F_NODE | MPOL_F_ADDR), 0);
		return node;
	}

	static void on_node(int node, const std::function<void()> &body)
	{
		Actor().run([&] {
			ASSERT_EQ(numa_run_on_node(node), 0);
			body();
		});
	}
};

TEST_F(Numa, FramesComeFromTheChosenNodeAlsoWhenRecycled)
{
	for (const int node : {1, 0, 1})
		on_node(1 - node, [&] {
			must(create_on_node(pool, node, &alice));
			char *copied = alloc_pages(alice, page);
			must(xpfo_copy_to(alice, copied, "x", 1));
			for (char *addr : {copied, alloc_block(alice, 8), alloc_block(alice, 40 * MiB) + 39 * MiB})
				EXPECT_EQ(node_of(addr), node);
			EXPECT_EQ(node_of(hot_pages(alice, MiB, 's')), node);
			must(xpfo_tenant_destroy(alice));
		});
}

TEST_F(Numa, NextOwnerDoesNotInheritThePlacement)
{
	must(create_on_node(pool, 1, &alice));
	ASSERT_EQ(node_of(alloc_pages(alice, page)), 1);
	must(xpfo_tenant_destroy(alice));
	on_node(0, [&] { EXPECT_EQ(node_of(alloc_pages(make_tenant(), page)), 0); });
}

TEST_F(Numa, LocalMeansTheCreatingThreads)
{
	on_node(1, [&] { alice = make_tenant("local", 0, XPFO_TENANT_LOCAL_NODE); });
	on_node(0, [&] { EXPECT_EQ(node_of(alloc_pages(alice, page)), 1); });
}
