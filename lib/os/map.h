/* SPDX-License-Identifier: MIT */
/* Rights and advice for mapped ranges. */
#pragma once

#include <sys/mman.h>

#include "os/keys.h"

/* Set by os_map_init(). */
extern HIDDEN unsigned page_shift;
#define PAGE_BYTES ((size_t)1 << page_shift)

/* Both views are aligned to this, and have at least this much unusable space on either side. */
#define OS_HUGE_SIZE (2 * MIB)
#define OS_HUGE_PAGES 512 /* where there are huge pages at all */

/*
 * The kernel holds a lock of the whole file, or of the whole process, while it fills or frees pages. Long work goes in
 * steps of a few milliseconds at most, so that other tenants' calls get in between.
 */
#define OS_FILL_STEP MIB
#define OS_FREE_STEP (32 * MIB)

enum os_access {
	OS_CLOSED,
	OS_READ_ONLY,
	OS_OPEN,
};

void os_map_init(void);

/* The error for a call that changes mappings and has just failed. */
__attribute__((cold)) int os_fail_mapping(void);
__attribute__((cold)) int os_fail_address_space(void);

/* Address space that nothing can touch. */
MUST_USE int os_reserve(size_t len, char **out);
void os_unreserve(char *addr, size_t len);

/* Replaces whatever is mapped in a range with such space, which children do not inherit. */
bool os_reserve_again(char *addr, size_t len);

/* Reserves a range that a child did not inherit. False if something else is there by now. */
bool os_reserve_gap(char *addr, size_t len);

/* Open, private, zeroed memory. Children inherit it, and core dumps do not show it. */
MUST_USE int os_map_private(size_t len, int key, char **out);

/* Puts a mapping in the place of whatever is at another address, in one step. */
MUST_USE int os_move(char *from, size_t len, char *to);

/* After -ENOMEM: whether the cause was that len bytes of address space cannot be had. */
bool os_is_short_of_addresses(size_t len);

MUST_USE int os_keep_from_children(void *addr, size_t len);

/*
 * With a key, an accessible range carries it and a closed range goes back to key 0, to merge with its neighbours.
 * -ENOMEM may leave part of the range changed.
 */
static inline MUST_USE int os_protect(void *addr, size_t len, enum os_access access, int key)
{
	int prot = access == OS_OPEN ? PROT_READ | PROT_WRITE : access == OS_READ_ONLY ? PROT_READ : PROT_NONE;
	int failed = key == OS_NO_KEY ? mprotect(addr, len, prot)
	                              : pkey_mprotect(addr, len, prot, access == OS_CLOSED ? 0 : key);

	return failed ? os_fail_mapping() : 0;
}

/*
 * Keeps unused space from merging with a range in use beside it, so that changing that range's rights splits nothing.
 * Only speed is at stake.
 */
bool os_set_fence(void *addr, size_t len, bool fence);

/* Drops the page-table entries of a shared range, and no data. Only speed is at stake. */
void os_unmap_pages(void *addr, size_t len);

/* Frees the page tables too. The range is all like its first page. If it fails, only their memory is at stake. */
void os_free_page_tables(char *addr, size_t len);

/* Brings the pages of an accessible range in. */
MUST_USE int os_populate(char *addr, size_t len);

/* The range must be accessible now, and stays locked when it is closed. */
MUST_USE int os_lock(void *addr, size_t len);
void os_unlock(void *addr, size_t len);

/* Returns NULL if 2 MiB of a memory file can be collapsed into a huge page, or why not. */
const char *os_huge_probe(void);

/* Returns whether the range is now all huge pages. */
bool os_collapse(void *addr, size_t len);

/* Makes the page directory that covers a closed, unused page. Some kernels refuse a collapse that has none. */
bool os_make_page_directory(char *unused);

/* Sets a byte to 1 for each of the 512 pages from addr that is in memory, and returns how many; 0 if it cannot tell. */
size_t os_resident_in_block(void *addr, unsigned char *pages);
