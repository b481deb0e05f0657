/* SPDX-License-Identifier: MIT */
/* A pool's memory files. */
#include "frame/segment.h"

#include "frame/directory.h"
#include "frame/graves.h"
#include "os/tools.h"
#include "util/error.h"
#include "util/memory.h"

/* Each segment doubles the pool, from 128 MiB up to 256 GiB at a time. */
#define MIN_SLOTS 4
#define MAX_SLOTS 8192

/* Tenants that come and go use segments up. From this size on, making the next adds nothing to a tenant's life. */
#define CHURN_SLOTS 512

/* A leak checker would fault on pages that it takes for readable and that carry a key. */
static void set_root(struct segment *segment, bool root)
{
	if (!os_keys_held())
		tools_set_root(segment->file.view, segment->file.size, root);
}

static int map_file(struct segment *segment)
{
	struct os_file *file = &segment->file;
	int err = os_file_create(file, segment->slots * SLOT_SIZE);

	if (err)
		return err;
	if (segment->frames->host_view->prepare)
		err = segment->frames->host_view->prepare(file->host, file->size);
	if (err || (err = directory_add(segment))) {
		os_file_close(file);
		os_unreserve(file->reservation, os_footprint(file->size));
	}
	return err;
}

static int create(struct frames *frames, size_t slots, struct segment **out)
{
	struct segment *segment = own_calloc(1, sizeof(*segment) + slots * sizeof(segment->extents[0]));

	if (!segment)
		return fail_no_memory();
	segment->frames = frames;
	segment->slots = slots;

	int err = runs_reserve(&segment->runs, slots);

	if (err || (err = map_file(segment))) {
		runs_destroy(&segment->runs);
		own_free(segment);
		return err;
	}
	set_root(segment, true);
	list_append(&frames->segments, &segment->link);
	frames->slots += slots;
	frames->slots_made += slots;
	*out = segment;
	return 0;
}

int segment_add(struct frames *frames, size_t needed, size_t wanted, struct segment **out)
{
	/* A used-up segment becomes one grave, so it must be small beside the space that graves may take. */
	size_t churn = min(min(frames->slots_made, CHURN_SLOTS), os_address_space_to_spare() / SLOT_SIZE / 16);
	size_t usual = min(max(max(frames->slots, churn), MIN_SLOTS), MAX_SLOTS);

	for (size_t slots = min(max(usual, wanted), os_file_size_hint() / SLOT_SIZE);; slots /= 2) {
		int err = create(frames, max(slots, needed), out);

		if (err != -ENOMEM || slots <= needed)
			return err;
	}
}

struct segment *segment_with_room(struct frames *frames, size_t slots)
{
	struct segment *segment;

	list_for_each (segment, &frames->segments, struct segment, link)
		if (runs_find(&segment->runs, slots) + slots <= segment->slots)
			return segment;
	return NULL;
}

void segment_destroy(struct segment *segment)
{
	segment->frames->slots -= segment->slots;
	list_remove(&segment->link);
	set_root(segment, false);
	/* What is left is the host's. Closing the file would free it in one long step. */
	for (struct extent *extent = segment->extents; extent < segment->extents + segment->slots; extent++)
		if (extent->head == extent && !extent->buried)
			run_punch(extent_run(extent));
	graves_bury_segment(segment);
	for (size_t i = 0; i < segment->slots; i++)
		loose_destroy(segment->extents[i].loose);
	runs_destroy(&segment->runs);
	own_free(segment);
}

static size_t free_slots(const struct segment *segment)
{
	return segment->slots - segment->slots_live - segment->slots_buried;
}

/* One empty segment with room is kept, so that a tenant that comes and goes does not make and unmake one each time. */
void segment_emptied(struct segment *segment)
{
	struct segment *other, *surplus = free_slots(segment) ? NULL : segment;

	list_for_each (other, &segment->frames->segments, struct segment, link)
		if (!surplus && other != segment && !other->slots_live)
			surplus = free_slots(other) < free_slots(segment) ? other : segment;
	if (surplus)
		segment_destroy(surplus);
}
