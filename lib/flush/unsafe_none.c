/* SPDX-License-Identifier: MIT */
/* Never revokes: the baseline for speed, and the control that shows that a leak test can fail. */
#include <string.h>

#include "flush/policy.h"

static int open_segment(char *host, size_t len)
{
	return os_protect(host, len, OS_OPEN, OS_NO_KEY);
}

/* The extent has been open all along, so anything may have been written to it. */
static int wipe_extent(struct frame_run all)
{
	run_punch(all);
	return 0;
}

static int leave_open(void *host, size_t len, enum os_access access, int key)
{
	(void)host, (void)len, (void)access, (void)key;
	return 0;
}

static void leave_open_surely(void *host, size_t len, enum os_access access, int key)
{
	leave_open(host, len, access, key);
}

static const struct host_view always_open = {
	.prepare = open_segment,
	.adopt = wipe_extent,
	.protect = leave_open,
	.protect_surely = leave_open_surely,
};

/* A raw page that was kept as it is would be a readable free frame. Large ranges are cheaper to punch than to clear. */
static bool keep(struct frame_run run, bool raw)
{
	if (raw && run_len(run) <= OS_HUGE_SIZE)
		memset(run_host(run), 0, run_len(run));
	return !raw || run_len(run) <= OS_HUGE_SIZE;
}

static int revoke_nothing(struct flush *flush, char *host, size_t len)
{
	(void)flush, (void)host, (void)len;
	return 0;
}

const struct flush_policy policy_unsafe_none = {
	.name = "unsafe_none",
	.exposure = XPFO_EXPOSURE_UNBOUNDED,
	.host_view = &always_open,
	.keep = keep,
	.revoke = revoke_nothing,
};
