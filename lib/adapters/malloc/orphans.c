/* SPDX-License-Identifier: MIT */
/*
 * Recognising orphans. A library that keeps a pointer into a tenant frees it as the child exits, and the allocator
 * beneath would fault on it. The child has none of the pools' mappings, so an orphan is a block that is not mapped.
 */
#include "adapters/malloc/orphans.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

/* The child's allocator may take over the pools' addresses. Each 2 MiB in which it has costs one system call. */
#define REGION_SHIFT 21
#define REGIONS 4096

static bool is_child;
static _Atomic uintptr_t reused[REGIONS];

void orphans_expect(void)
{
	is_child = true;
}

bool is_orphan(const void *block)
{
	uintptr_t region = (uintptr_t)block >> REGION_SHIFT;

	if (!is_child || load_relaxed(&reused[region % REGIONS]) == region)
		return false;

	int saved = errno;
	bool unmapped =
		mincore((void *)round_down((uintptr_t)block, getpagesize()), 1, &(unsigned char){0}) && errno == ENOMEM;

	if (!unmapped)
		store_relaxed(&reused[region % REGIONS], region);
	errno = saved;
	return unmapped;
}
