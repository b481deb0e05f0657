/* SPDX-License-Identifier: MIT */
/* The sentence behind xpfo_last_error(). */
#pragma once

#include <errno.h>

#include "util/base.h"

extern THREAD_LOCAL const char *last_error;

/* Records why, a constant, and returns -err. Whoever knows the cause calls this; its callers pass the result up. */
static inline int fail(int err, const char *why)
{
	last_error = why;
	return err > 0 ? -err : -EIO;
}

static inline int fail_no_memory(void)
{
	return fail(ENOMEM, "malloc has no memory for libxpfo's own records");
}

static inline int fail_null(void)
{
	return fail(EINVAL, "a handle or result pointer is NULL");
}

static inline int fail_no_thread(void)
{
	return fail(EAGAIN, "a background thread cannot start: see RLIMIT_NPROC and the cgroup's pids.max");
}
