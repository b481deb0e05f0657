/* SPDX-License-Identifier: MIT */
/* A tenant's windows: a hash table that is read with no lock, and what they cover together. */
#include "pages/windows.h"

#include "frame/grace.h"
#include "util/memory.h"

#define FIRST_BUCKETS 4

struct window_table {
	size_t size;
	_Atomic(struct window *) buckets[];
};

static _Atomic(struct window *) *bucket_of(struct window_table *table, struct range range)
{
	uint64_t hash = ((uintptr_t)range.start + range.len * 31) * 0x9e3779b97f4a7c15ULL;

	return &table->buckets[(hash >> 32) & (table->size - 1)];
}

struct window *window_find(const struct xpfo_tenant *tenant, struct range range)
{
	struct window_table *table = tenant->mapped.windows;
	struct window *window = table ? *bucket_of(table, range) : NULL;

	while (window && (window->range.start != range.start || window->range.len != range.len))
		window = window->next;
	return window;
}

static void insert(struct window_table *table, struct window *window)
{
	window->next = *bucket_of(table, window->range);
	*bucket_of(table, window->range) = window;
}

static void replace_table(struct xpfo_tenant *tenant, struct window_table *table)
{
	struct window_table *old = atomic_exchange(&tenant->mapped.windows, table);

	grace_wait();
	own_free(old);
}

static int make_room(struct xpfo_tenant *tenant)
{
	struct window_table *old = tenant->mapped.windows;

	if (old && tenant->mapped.open_windows < old->size)
		return 0;

	size_t size = old ? 4 * old->size : FIRST_BUCKETS;
	struct window_table *table = own_calloc(1, sizeof(*table) + size * sizeof(table->buckets[0]));

	if (!table)
		return fail_no_memory();
	table->size = size;
	for (size_t i = 0; old && i < old->size; i++) {
		for (struct window *window = old->buckets[i], *next; window; window = next) {
			next = window->next;
			insert(table, window);
		}
	}
	replace_table(tenant, table);
	return 0;
}

int window_add(struct xpfo_tenant *tenant, struct frame_run run, struct window **out)
{
	struct window *window = own_malloc(sizeof(*window));

	if (!window)
		return fail_no_memory();
	*window = (struct window){.range = {run_view(run), run_len(run)}, .run = run};

	int err = make_room(tenant);

	if (err || (err = cover_add(&tenant->mapped.cover, window->range))) {
		own_free(window);
		return err;
	}
	insert(tenant->mapped.windows, window);
	tenant->mapped.open_windows++;
	*out = window;
	return 0;
}

void window_remove(struct xpfo_tenant *tenant, struct window *window)
{
	struct window_table *table = tenant->mapped.windows;
	_Atomic(struct window *) *link = bucket_of(table, window->range);
	struct range range = window->range;
	bool covered;

	while (*link != window)
		link = &(*link)->next;
	*link = window->next;
	cover_remove(&tenant->mapped.cover, range);
	for (size_t done = 0, step; done < range.len; done += step) {
		step = cover_run(&tenant->mapped.cover, (struct range){range.start + done, range.len - done}, &covered);
		if (!covered)
			run_hide(run_part(window->run, done >> page_shift, step >> page_shift), tenant->entry.key);
	}
	grace_wait();
	own_free(window);
	if (!--tenant->mapped.open_windows && table->size > FIRST_BUCKETS)
		windows_free(tenant);
}

bool windows_overlap(const struct xpfo_tenant *tenant, struct frame_run run)
{
	struct range copied = tenant->mapped.copied, range = {run_view(run), run_len(run)};
	bool covered;

	if (unlikely(copied.len) &&
	    (offset_from(copied.start, range.start) < copied.len || offset_from(range.start, copied.start) < range.len))
		return true;
	return unlikely(tenant->mapped.open_windows) &&
	       (cover_run(&tenant->mapped.cover, range, &covered) < range.len || covered);
}

int windows_check_clear(const struct xpfo_tenant *tenant, struct frame_run run)
{
	return windows_overlap(tenant, run) ? fail(EBUSY, "a page of the range is mapped by xpfo_kmap, or being copied")
	                                    : 0;
}

void windows_free(struct xpfo_tenant *tenant)
{
	if (tenant->mapped.windows)
		replace_table(tenant, NULL);
	cover_destroy(&tenant->mapped.cover);
}
