/* SPDX-License-Identifier: MIT */
/* Segments, and the extents cut from them. */
#include "frame/frames.h"

#include <stdlib.h>

#include "frame/directory.h"
#include "frame/grace.h"
#include "os/numa.h"
#include "os/spare.h"
#include "os/thread.h"
#include "os/tools.h"
#include "util/error.h"

/* Each segment doubles the pool, from 128 MiB up to 256 GiB at a time. */
#define SEGMENT_MIN_SLOTS 4
#define SEGMENT_MAX_SLOTS 8192

void frames_init(struct frames *frames, size_t max_bytes, enum host_view host_view)
{
	*frames = (struct frames){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.max_pages = (max_bytes ? max_bytes : SIZE_MAX) >> page_shift,
		.host_view = host_view,
	};
	list_init(&frames->segments);
	list_init(&frames->host_extents);
}

bool frames_charge(struct frames *frames, size_t pages)
{
	size_t charged = load_relaxed(&frames->charged);

	do {
		if (pages > frames->max_pages - charged)
			return false;
	} while (!atomic_compare_exchange_weak(&frames->charged, &charged, charged + pages));
	return true;
}

void frames_uncharge(struct frames *frames, size_t pages)
{
	atomic_fetch_sub(&frames->charged, pages);
}

bool run_cut_off(struct frame_run run)
{
	/* A stray read through the host view also fills a hole, so one miss proves nothing. */
	for (unsigned tries = 0; tries < OS_TRIES; tries++) {
		run_punch(run);
		if (os_file_is_hole(run_file(run), run_offset(run), run_len(run)))
			return true;
	}
	return false;
}

static void free_loose(struct loose *loose)
{
	if (loose)
		runs_destroy(&loose->runs);
	free(loose);
}

/* A leak checker would fault on pages that it takes for readable and that carry a key. */
static void set_root(struct segment *segment, bool root)
{
	if (!os_keys_held())
		tools_set_root(segment->file.view, segment->file.size, root);
}

static int segment_create(struct frames *frames, size_t slots, struct segment **out)
{
	struct segment *segment = calloc(1, sizeof(*segment) + slots * sizeof(segment->extents[0]));

	if (!segment)
		return fail_no_memory();
	segment->frames = frames;
	segment->slots = slots;

	int err = runs_reserve(&segment->runs, slots);

	if (!err)
		err = os_file_create(&segment->file, slots * SLOT_SIZE, frames->host_view != HOST_VIEW_CLOSED);
	if (!err && (err = directory_add(segment)))
		os_file_destroy(&segment->file);
	if (err) {
		runs_destroy(&segment->runs);
		free(segment);
		return err;
	}
	set_root(segment, true);
	list_append(&frames->segments, &segment->link);
	frames->slots += slots;
	*out = segment;
	return 0;
}

static void segment_destroy(struct segment *segment)
{
	segment->frames->slots -= segment->slots;
	list_remove(&segment->link);
	directory_remove(segment);
	set_root(segment, false);
	os_file_destroy(&segment->file);
	for (size_t i = 0; i < segment->slots; i++)
		free_loose(segment->extents[i].loose);
	runs_destroy(&segment->runs);
	free(segment);
}

void frames_destroy(struct frames *frames)
{
	for (struct list *at = frames->segments.next, *next; at != &frames->segments; at = next) {
		next = at->next;
		segment_destroy(container_of(at, struct segment, link));
	}
}

static struct segment *segment_with_room(struct frames *frames, size_t slots)
{
	struct segment *segment;

	list_for_each (segment, &frames->segments, struct segment, link)
		if (runs_find(&segment->runs, slots) + slots <= segment->slots)
			return segment;
	return NULL;
}

static int grow(struct frames *frames, size_t needed, size_t wanted, struct segment **out)
{
	size_t usual = min(max(frames->slots, SEGMENT_MIN_SLOTS), SEGMENT_MAX_SLOTS);
	size_t slots = min(max(usual, wanted), os_file_size_hint() / SLOT_SIZE);

	for (;; slots /= 2) {
		int err = segment_create(frames, max(slots, needed), out);

		if (err != -ENOMEM || slots <= needed)
			return err;
	}
}

static void set_heads(struct extent *extent, struct extent *head)
{
	for (size_t i = 0; i < extent->slots; i++)
		atomic_store(&extent[i].head, head);
}

int extent_create_locked(struct frames *frames, size_t needed, size_t wanted, struct extent **out)
{
	struct segment *segment = segment_with_room(frames, wanted);
	size_t slots = wanted;

	if (!segment) {
		int err = grow(frames, needed, wanted, &segment);

		if (err && !(segment = segment_with_room(frames, needed)))
			return err;
		slots = err ? needed : min(wanted, segment->slots);
	}

	size_t first = runs_find(&segment->runs, slots);
	struct extent *extent = &segment->extents[first];

	runs_take(&segment->runs, first, slots);
	segment->slots_used += slots;
	extent->segment = segment;
	extent->offset = first * SLOT_SIZE;
	extent->slots = slots;
	extent->for_host = false;
	set_heads(extent, extent);
	*out = extent;
	return 0;
}

static int place(struct extent *extent, int node)
{
	return os_place(&extent->segment->file, extent->offset, extent->slots * SLOT_SIZE, node);
}

int extent_create(struct frames *frames, struct xpfo_tenant *tenant, size_t needed, size_t wanted, int node,
                  struct extent **out)
{
	struct extent *extent;

	pthread_mutex_lock(&frames->lock);

	int err = extent_create_locked(frames, needed, wanted, &extent);

	pthread_mutex_unlock(&frames->lock);
	if (err)
		return err;
	if (node != OS_ANY_NODE) {
		if ((err = place(extent, node))) {
			extent_destroy(extent);
			return err;
		}
		extent->placed = true;
	}
	atomic_store(&extent->tenant, tenant);
	*out = extent;
	return 0;
}

void extent_abandon(struct extent *extent)
{
	struct frames *frames = extent->segment->frames;

	pthread_mutex_lock(&frames->lock);

	struct loose *loose = extent->loose;
	bool unused = !loose || !loose->out;

	atomic_store(&extent->tenant, NULL);
	pthread_mutex_unlock(&frames->lock);
	if (unused)
		extent_destroy(extent);
}

/* One empty segment is kept, so that a tenant that comes and goes does not make and unmake one each time. */
static void drop_if_surplus(struct segment *emptied)
{
	struct segment *other;

	list_for_each (other, &emptied->frames->segments, struct segment, link) {
		if (other != emptied && !other->slots_used) {
			segment_destroy(other->slots > emptied->slots ? other : emptied);
			return;
		}
	}
}

void extent_destroy(struct extent *extent)
{
	struct segment *segment = extent->segment;
	struct frames *frames = segment->frames;
	struct loose *loose = atomic_exchange(&extent->loose, NULL);
	struct frame_run all = {extent, 0, extent_pages(extent)};

	/* Either change makes the extent like its guard, so mappings merge and none is split. */
	if (loose && frames->host_view == HOST_VIEW_CLOSED)
		os_protect_surely(run_host(all), run_len(all), OS_CLOSED, OS_NO_KEY);
	/* Whole huge pages, so this cuts off any I/O that still pins a frame. */
	run_punch(all);
	if (frames->host_view == HOST_VIEW_FREE_OPEN)
		os_protect_surely(run_host(all), run_len(all), OS_OPEN, OS_NO_KEY);

	/* A policy that stays behind only costs speed. */
	for (unsigned tries = 0; extent->placed && tries < OS_TRIES; tries++)
		extent->placed = place(extent, OS_ANY_NODE) != 0;
	if (loose) {
		os_set_apart(run_view(all), run_len(all), false);
		grace_wait();
		free_loose(loose);
	}

	pthread_mutex_lock(&frames->lock);
	set_heads(extent, NULL);
	store_relaxed(&extent->has_returns, false);
	runs_put(&segment->runs, extent->offset / SLOT_SIZE, extent->slots);
	segment->slots_used -= extent->slots;
	if (!segment->slots_used)
		drop_if_surplus(segment);
	pthread_mutex_unlock(&frames->lock);
}
