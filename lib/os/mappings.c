/* SPDX-License-Identifier: MIT */
/*
 * Only the kernel knows which mappings have merged, and asking it takes time for each one. So every change counts as
 * the worst that it could be, and the kernel is asked when that sum reaches the share. It is also asked each time the
 * sum has grown by a sixteenth of the room, as the program goes on making mappings of its own.
 */
#include "os/mappings.h"

#include "os/child.h"
#include "os/fd.h"
#include "os/thread.h"
#include "util/error.h"

#define DEFAULT_LIMIT 65530

/* The first count comes early, to learn the limit and how much of it the program takes. */
#define FIRST_COUNT 256

static atomic_size_t ours; /* at most */
static atomic_size_t room = DEFAULT_LIMIT;
static _Atomic uint64_t counted_at;
static atomic_size_t counted;

struct count {
	size_t all, pools, limit;
};

/* Counts the lines of /proc/self/maps, and those of them that are a pool's. */
static void count_lines(void *arg)
{
	static const char name[] = "/memfd:xpfo";
	static char text[16 * KIB];
	struct count *count = arg;
	struct os_fd maps = {0};
	size_t matched = 0;

	count->limit = os_read_number("/proc/sys/vm/max_map_count", DEFAULT_LIMIT);
	if (os_fd_open_path(&maps, AT_FDCWD, "/proc/self/maps"))
		return;
	for (long len; (len = syscall(SYS_read, os_fd_use(&maps), text, sizeof(text))) > 0;) {
		for (long i = 0; i < len; i++) {
			count->all += text[i] == '\n';
			matched = text[i] == name[matched] ? matched + 1 : 0;
			count->pools += !name[matched];
			matched %= sizeof(name) - 1;
		}
	}
	os_fd_close(&maps);
}

/* Without /proc this finds none, and the kernel's own limit is all that stops the pools. */
static void recount(void)
{
	struct count count = {0};

	os_setup_lock();
	os_fds_apart(count_lines, &count);
	room = count.limit - min(count.limit, count.all - count.pools);
	ours = counted = count.pools;
	counted_at = os_now_coarse() | 1;
	os_setup_unlock();
}

static bool take(size_t eighths, bool may_count)
{
	size_t share = load_relaxed(&counted_at) ? load_relaxed(&room) * eighths / 8 : FIRST_COUNT;

	if (unlikely(load_relaxed(&ours) >= min(share, load_relaxed(&counted) + load_relaxed(&room) / 16))) {
		if (may_count)
			recount();
		if (ours >= room * eighths / 8)
			return false;
	}
	add_relaxed(&ours, 2);
	return true;
}

int os_mappings_take(void)
{
	return take(5, true)
	               ? 0
	               : fail(ENOMEM, "the pools have their share of the process's mappings: see vm.max_map_count");
}

bool os_mappings_take_spare(void)
{
	/* Near the share, speed is not worth a count for each change. */
	return take(3, load_relaxed(&counted) < load_relaxed(&room) / 3 ||
	                       os_now_coarse() > load_relaxed(&counted_at) + NS_PER_SEC);
}

size_t os_mappings_per_tenant(void)
{
	/* Cuts in a closed view take no mappings yet, so nothing else may have asked the kernel. */
	if (!load_relaxed(&counted_at))
		recount();
	return load_relaxed(&room) / 8;
}
