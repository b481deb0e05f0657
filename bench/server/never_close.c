/* SPDX-License-Identifier: MIT */
/*
 * Preloaded into a program that links the shared libxpfo, this leaves every tenant open, so that the program differs
 * from its usual self only by the cost of isolation. It is for measuring alone: it removes all protection, and it does
 * not notice when a destroyed tenant's addresses are reused.
 */
#include <err.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xpfo/xpfo.h>

/* The program brings its own libxpfo, and a wrapper such as taskset has none. */
#pragma weak xpfo_owner

#define RANGE_BITS 20
#define RANGES ((size_t)1 << RANGE_BITS)

/* The longest range that has been opened at each address, in a hash table. */
static struct range {
	const void *start;
	size_t len;
} ranges[RANGES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool in_tenant_view(const void *addr)
{
	return xpfo_owner && xpfo_owner(addr);
}

static struct range *range_at(const void *start)
{
	size_t first = (uint64_t)(uintptr_t)start * UINT64_C(0x9e3779b97f4a7c15) >> (64 - RANGE_BITS);

	for (size_t i = 0; i < RANGES; i++) {
		struct range *range = &ranges[(first + i) % RANGES];

		if (!range->start || range->start == start) {
			range->start = start;
			return range;
		}
	}
	errx(1, "never-close: too many ranges");
}

int mprotect(void *addr, size_t len, int prot)
{
	if (!in_tenant_view(addr))
		return (int)syscall(SYS_mprotect, addr, len, prot);
	/* Write-protection is skipped as well, since a range that was opened once must stay writable. */
	if (!(prot & PROT_WRITE))
		return 0;

	pthread_mutex_lock(&lock);

	struct range *range = range_at(addr);
	int result = 0;

	if (len > range->len && !(result = (int)syscall(SYS_mprotect, addr, len, prot)))
		range->len = len;
	pthread_mutex_unlock(&lock);
	return result;
}

int madvise(void *addr, size_t len, int advice)
{
	/* The library drops a tenant's page tables only to make switches cheaper. */
	if (advice == MADV_DONTNEED && in_tenant_view(addr))
		return 0;
	return (int)syscall(SYS_madvise, addr, len, advice);
}
