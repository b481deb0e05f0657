/* SPDX-License-Identifier: MIT */
/* Placing part of a memory file on a NUMA node. libnuma's higher calls print when they fail, so none is used. */
#include "os/numa.h"

#include <numa.h>
#include <numaif.h>
#include <sched.h>
#include <sys/mman.h>

#include "os/map.h"
#include "util/error.h"

#define NODES_MAX 1024

const char *os_numa_probe(void)
{
	return mbind(NULL, 0, MPOL_DEFAULT, NULL, 0, 0) ? "mbind is denied, or the kernel has no NUMA support" : NULL;
}

bool os_node_exists(unsigned node)
{
	return node == 0 || (node < NODES_MAX && numa_nodes_ptr && numa_bitmask_isbitset(numa_nodes_ptr, node));
}

bool os_has_several_nodes(void)
{
	return numa_max_node() > 0;
}

int os_local_node(void)
{
	unsigned node;

	return getcpu(NULL, &node) ? OS_ANY_NODE : (int)node;
}

static int bind_range(void *addr, size_t len, int node)
{
	unsigned long mask[NODES_MAX / 64] = {0};

	if (node != OS_ANY_NODE)
		mask[node / 64] = 1UL << (node % 64);
	/* The kernel skips a change to the policy that a mapping has, so the default is reached by way of another. */
	if (mbind(addr, len, MPOL_PREFERRED, mask, NODES_MAX + 1, 0) ||
	    (node == OS_ANY_NODE && mbind(addr, len, MPOL_DEFAULT, NULL, 0, 0)))
		return fail(errno, "mbind failed: the node has no memory, or the cpuset does not allow it");
	return 0;
}

int os_place(const struct os_file *file, size_t offset, size_t len, int node)
{
	/* The policy belongs to the file. Setting it through a passing mapping leaves both views unsplit. */
	char *addr = NULL;
	int err = os_file_map(file, offset, len, &addr);

	if (err)
		return err;
	err = bind_range(addr, len, node);
	os_unreserve(addr, len);
	return err;
}
