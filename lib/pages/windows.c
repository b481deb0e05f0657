/* SPDX-License-Identifier: MIT */
/* Which of a tenant's pages have a window open on them. */
#include "pages/windows.h"

#include "util/memory.h"

size_t window_covers(const struct window *window, const char *addr)
{
	size_t offset = offset_from(window->addr, addr);

	return window->count && offset < window->len ? window->len - offset : 0;
}

size_t windows_gap(const struct xpfo_tenant *tenant, const char *addr, size_t len)
{
	for (const struct window *window = tenant->mapped.windows; window && len; window = window->next)
		if (window->count)
			len = window_covers(window, addr) ? 0 : min(len, offset_from(addr, window->addr));
	return len;
}

bool windows_overlap(const struct xpfo_tenant *tenant, struct frame_run run)
{
	struct range copying = tenant->mapped.copied;

	if (unlikely(copying.len) && (offset_from(copying.start, run_view(run)) < copying.len ||
	                              offset_from(run_view(run), copying.start) < run_len(run)))
		return true;
	return unlikely(tenant->mapped.open_windows) && windows_gap(tenant, run_view(run), run_len(run)) < run_len(run);
}

int windows_check_clear(const struct xpfo_tenant *tenant, struct frame_run run)
{
	return windows_overlap(tenant, run) ? fail(EBUSY, "a page of the range is mapped by xpfo_kmap, or being copied")
	                                    : 0;
}

void windows_free(struct xpfo_tenant *tenant)
{
	for (struct window *window = tenant->mapped.windows, *next; window; window = next) {
		next = window->next;
		own_free(window);
	}
}
