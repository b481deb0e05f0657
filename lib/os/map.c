/* SPDX-License-Identifier: MIT */
/* Rights and advice for mapped ranges. */
#include "os/map.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/fd.h"
#include "os/linux.h"
#include "os/process.h"
#include "os/thread.h"
#include "os/tools.h"
#include "util/error.h"

unsigned page_shift;

void os_map_init(void)
{
	if (!page_shift)
		page_shift = __builtin_ctzl(sysconf(_SC_PAGESIZE));
}

int os_fail_mapping(void)
{
	/* madvise says EAGAIN where the others say ENOMEM. */
	if (errno == ENOMEM || errno == EAGAIN)
		return fail(ENOMEM, "the process is out of mappings: see vm.max_map_count");
	return fail(errno, "the kernel refused to change a mapping");
}

int os_fail_address_space(void)
{
	return fail(ENOMEM,
	            "the process is out of address space or mappings: see RLIMIT_AS (ulimit -v) and vm.max_map_count");
}

static void *map_nothing(void *at, size_t len)
{
	return mmap(at, len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
}

int os_reserve(size_t len, char **out)
{
	void *addr = map_nothing(NULL, len);

	if (addr == MAP_FAILED)
		return os_fail_address_space();
	*out = addr;
	return 0;
}

bool os_reserve_again(char *addr, size_t len)
{
	for (unsigned tries = 0; tries < OS_TRIES; tries++)
		if (map_nothing(addr, len) != MAP_FAILED && !madvise(addr, len, MADV_DONTFORK))
			return true;
	return false;
}

bool os_reserve_gap(char *addr, size_t len)
{
	/* Valgrind does not know that a child lacks these, and its leak check would fault on each word of them. */
	if (len && tools.valgrind)
		os_unreserve(addr, len);

	char *got = len ? mmap(addr, len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE,
	                       -1, 0)
	                : addr;

	/* Emulators take the flag for a hint. */
	if (got != addr && got != MAP_FAILED)
		os_unreserve(got, len);
	return got == addr;
}

static bool can_reserve(size_t len)
{
	char *addr = map_nothing(NULL, len);

	if (addr != MAP_FAILED)
		os_unreserve(addr, len);
	return addr != MAP_FAILED;
}

bool os_is_short_of_addresses(size_t len)
{
	/* If not even a page can be had, it is mappings that have run out. */
	return !can_reserve(len) && can_reserve(PAGE_BYTES);
}

void os_unreserve(char *addr, size_t len)
{
	/* If it never works, what stays behind holds no tenant's data. */
	for (unsigned tries = 0; tries < OS_TRIES && munmap(addr, len); tries++)
		;
}

int os_keep_from_children(void *addr, size_t len)
{
	return madvise(addr, len, MADV_DONTFORK) ? os_fail_mapping() : 0;
}

int os_map_private(size_t len, int key, char **out)
{
	int err = os_reserve(len, out);

	if (!err && ((err = os_protect(*out, len, OS_OPEN, key)) ||
	             (madvise(*out, len, MADV_DONTDUMP) && (err = os_fail_mapping()))))
		os_unreserve(*out, len);
	return err;
}

int os_move(char *from, size_t len, char *to)
{
	return mremap(from, len, len, MREMAP_MAYMOVE | MREMAP_FIXED, to) == MAP_FAILED ? os_fail_mapping() : 0;
}

bool os_set_fence(void *addr, size_t len, bool fence)
{
	/* Reclaim ignores accesses through a mapping with this flag, which is why it is not put on the range in use. */
	return !madvise(addr, len, fence ? MADV_RANDOM : MADV_NORMAL);
}

void os_unmap_pages(void *addr, size_t len)
{
	for (size_t done = 0; done < len; done += OS_FREE_STEP)
		madvise((char *)addr + done, min(OS_FREE_STEP, len - done), MADV_DONTNEED);
}

void os_free_page_tables(char *addr, size_t len)
{
	/*
	 * Only unmapping frees them on every kernel. An old length of 0 makes an empty twin of the mapping, flags and
	 * all, and the twin takes its place in one step, so no thread or child finds the range unmapped or unmarked.
	 */
	char *twin = mremap(addr, 0, len, MREMAP_MAYMOVE);

	if (twin == MAP_FAILED || mremap(twin, len, len, MREMAP_MAYMOVE | MREMAP_FIXED, addr) != MAP_FAILED)
		return;
	os_unreserve(twin, len);
	/* Advice fails where nothing is mapped. */
	for (unsigned tries = 1; madvise(addr, len, MADV_DONTFORK); tries++)
		if (tries == OS_TRIES)
			die("protection cannot be restored: mremap failed and left a gap in a view");
}

int os_populate(char *addr, size_t len)
{
	/* A wait that ends at once reads its word on every kernel, and gets an error where a load would get SIGBUS. */
	for (size_t at = 0; at < len; at += PAGE_BYTES)
		if (syscall(SYS_futex, addr + at, FUTEX_WAIT_PRIVATE, 1, &(struct timespec){0}, NULL, 0) &&
		    errno == EFAULT)
			return fail(
				ENOMEM,
				"the kernel has no memory to commit: see vm.overcommit_memory and vm.overcommit_ratio");
	return 0;
}

/* Sanitizers turn the C library's mlock into nothing, hence syscall(). */
int os_lock(void *addr, size_t len)
{
	for (size_t done = 0; done < len; done += OS_FILL_STEP) {
		if (syscall(SYS_mlock, (char *)addr + done, min(OS_FILL_STEP, len - done))) {
			os_unlock(addr, len);
			return fail(ENOMEM, "the pages cannot be locked: see RLIMIT_MEMLOCK (ulimit -l)");
		}
	}
	return 0;
}

void os_unlock(void *addr, size_t len)
{
	/* If it never works, the range only stays counted against the limit. */
	for (unsigned tries = 0; tries < OS_TRIES && syscall(SYS_munlock, addr, len); tries++)
		;
}

static void find_whether_denied(void *denied)
{
	char text[128];

	*(bool *)denied =
		os_read_text(AT_FDCWD, "/sys/kernel/mm/transparent_hugepage/shmem_enabled", text, sizeof(text)) &&
		strstr(text, "[deny]");
}

const char *os_huge_probe(void)
{
	bool denied;

	if (PAGE_BYTES != 4 * KIB)
		return "with this page size a huge page is larger than 2 MiB";
	if (madvise(NULL, 0, MADV_COLLAPSE))
		return "MADV_COLLAPSE is denied, or the kernel is older than 6.1 or has no transparent huge pages";
	if (prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) == 1)
		return "huge pages are off for this process (PR_SET_THP_DISABLE)";
	os_fds_apart(find_whether_denied, &denied);
	return denied ? "transparent_hugepage/shmem_enabled is set to deny" : NULL;
}

static bool allow_huge(void *addr, size_t len, bool allow)
{
	for (unsigned tries = 0; tries < OS_TRIES; tries++)
		if (!madvise(addr, len, allow ? MADV_HUGEPAGE : MADV_NOHUGEPAGE))
			return true;
	return false;
}

bool os_collapse(void *addr, size_t len)
{
	/* Huge pages are forbidden at all other times, so that none appears outside the budget. */
	bool done = allow_huge(addr, len, true);

	/* Where no page table is, Linux 6.1 makes the huge page but says EINVAL, and maps it at the second call. */
	if (done && madvise(addr, len, MADV_COLLAPSE))
		done = errno == EINVAL && !madvise(addr, len, MADV_COLLAPSE);

	allow_huge(addr, len, false);
	return done;
}

bool os_make_page_directory(char *unused)
{
	bool made = !os_protect(unused, PAGE_BYTES, OS_READ_ONLY, OS_NO_KEY) && !os_populate(unused, PAGE_BYTES);

	/* Closing merges the page with its neighbours again, so it needs no spare mapping. */
	for (unsigned tries = 1; os_protect(unused, PAGE_BYTES, OS_CLOSED, OS_NO_KEY); tries++)
		if (tries == OS_TRIES)
			die("protection cannot be restored: mprotect keeps failing");
	return made;
}

size_t os_resident_in_block(void *addr, unsigned char *pages)
{
	size_t resident = 0;

	if (mincore(addr, OS_HUGE_SIZE, pages))
		return 0;
	for (size_t i = 0; i < OS_HUGE_PAGES; i++)
		resident += pages[i] &= 1;
	return resident;
}
