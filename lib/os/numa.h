/* SPDX-License-Identifier: MIT */
/* Placing part of a memory file on a NUMA node. */
#pragma once

#include "os/file.h"

#define OS_ANY_NODE (-1)

/* Returns NULL if placement works, or why not. */
const char *os_numa_probe(void);

bool os_node_exists(unsigned node);
bool os_has_several_nodes(void);
int os_local_node(void);

/* Pages that the range gets from now on come from node, through whichever view or system call. Its first page
 * must never hold data. */
MUST_USE int os_place(const struct os_file *file, size_t offset, size_t len, int node);
