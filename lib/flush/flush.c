/* SPDX-License-Identifier: MIT */
/* The list of policies, and what they share. */
#include "flush/flush.h"

#include <stdlib.h>
#include <string.h>

#include "os/spare.h"
#include "util/error.h"

/* lib/meson.build defines POLICIES as POLICY(batched) POLICY(strict) and so on. */
#define POLICY(name) extern const struct flush_policy policy_##name;
POLICIES
#undef POLICY

#define POLICY(name) &policy_##name,
static const struct flush_policy *const policies[] = {POLICIES};

/* Refaulting this much between two ranges costs less than the shootdown saved. No gap between segments is so small. */
#define SPAN_GAP_PAGES 8

THREAD_LOCAL void (*flush_at_switch)(void);

const struct flush_policy *flush_policy(enum xpfo_policy policy)
{
	return (size_t)policy < ARRAY_LEN(policies) ? policies[policy] : NULL;
}

const char *xpfo_policy_name(enum xpfo_policy policy)
{
	return flush_policy(policy) ? flush_policy(policy)->name : NULL;
}

enum xpfo_exposure xpfo_policy_exposure(enum xpfo_policy policy)
{
	return flush_policy(policy) ? flush_policy(policy)->exposure : XPFO_EXPOSURE_UNBOUNDED;
}

int xpfo_policy_find(const char *name, enum xpfo_policy *out)
{
	if (!name || !out)
		return fail_null();
	for (size_t i = 0; i < ARRAY_LEN(policies); i++) {
		if (!strcmp(name, policies[i]->name)) {
			*out = (enum xpfo_policy)i;
			return 0;
		}
	}
	return fail(ENOENT, "no policy has that name");
}

enum host_view flush_host_view(const struct flush *flush)
{
	if (!flush->policy->revoke)
		return HOST_VIEW_OPEN;
	return flush->policy->revokes_ahead ? HOST_VIEW_CLOSED : HOST_VIEW_FREE_OPEN;
}

int flush_start(struct flush *flush)
{
	return flush->policy->start ? flush->policy->start(flush) : 0;
}

void flush_stop(struct flush *flush)
{
	if (flush->policy->stop)
		flush->policy->stop(flush);
}

void flush_forget(void)
{
	flush_at_switch = NULL;
	for (size_t i = 0; i < ARRAY_LEN(policies); i++)
		if (policies[i]->forget)
			policies[i]->forget();
}

int flush_admit(struct flush *flush, struct frame_run run)
{
	return flush->policy->admit ? flush->policy->admit(flush, run_host(run), run_len(run)) : 0;
}

int flush_revoke(struct flush *flush, struct frame_run run)
{
	return flush->policy->revoke ? flush->policy->revoke(flush, run_host(run), run_len(run)) : 0;
}

void flush_settle(struct flush *flush, const char *host, size_t len)
{
	if (flush->policy->settle)
		flush->policy->settle(host, len);
}

int flush_show(struct flush *flush, char *host, size_t len, int key)
{
	flush_settle(flush, host, len);
	return flush->policy->revoke ? os_protect(host, len, OS_OPEN, key) : 0;
}

void flush_hide(struct flush *flush, char *host, size_t len, int key)
{
	if (flush->policy->revoke)
		os_protect_surely(host, len, OS_CLOSED, key);
}

int flush_restore(struct flush *flush, struct frame_run run)
{
	int err = flush->policy->revokes_ahead ? 0 : flush_show(flush, run_host(run), run_len(run), OS_NO_KEY);

	if (err)
		flush_hide(flush, run_host(run), run_len(run), OS_NO_KEY);
	return err;
}

int flush_revoke_now(struct flush *flush, char *host, size_t len)
{
	int err = os_protect(host, len, OS_CLOSED, OS_NO_KEY);

	if (err)
		os_protect_surely(host, len, OS_OPEN, OS_NO_KEY);
	else
		add_relaxed(&flush->revocations, 1);
	return err;
}

int flush_zero_and_revoke(struct flush *flush, char *host, size_t len)
{
	memset(host, 0, len);
	return flush->policy->revoke(flush, host, len);
}

static int by_address(const void *a, const void *b)
{
	uintptr_t x = (uintptr_t)((const struct iovec *)a)->iov_base,
		  y = (uintptr_t)((const struct iovec *)b)->iov_base;

	return (x > y) - (x < y);
}

/* Joins to *span the sorted ranges after it that follow within gap, and returns how many it now stands for. */
static size_t join(const struct iovec *ranges, size_t n, size_t gap, struct iovec *span)
{
	struct iovec joined = ranges[0];
	size_t i = 1;

	for (; i < n && offset_from(joined.iov_base, ranges[i].iov_base) <= joined.iov_len + gap; i++)
		joined.iov_len = offset_from(joined.iov_base, ranges[i].iov_base) + ranges[i].iov_len;
	*span = joined;
	return i;
}

size_t flush_combine(struct flush *flush, struct iovec *ranges, size_t n)
{
	size_t merged = 0;

	qsort(ranges, n, sizeof(*ranges), by_address);
	for (size_t i = 0; i < n; merged++)
		i += join(ranges + i, n - i, 0, &ranges[merged]);
	if (merged < 2 || (flush->has_vector && os_unmap_vector(ranges, merged)))
		return merged;

	/* The twin of the kernel's full flush: what lies between the ranges is dropped too, and faults back in. */
	for (size_t i = 0, joined; i < merged; i += joined) {
		struct iovec span;

		joined = join(ranges + i, merged - i, SPAN_GAP_PAGES * PAGE_BYTES, &span);
		if (joined > 1)
			os_unmap_pages(span.iov_base, span.iov_len);
	}
	return merged;
}
