/* SPDX-License-Identifier: MIT */
/* Frames that the host owns, or a tenant owns away from home. */
#include "frame/loose.h"

#include <stdlib.h>

#include "frame/directory.h"
#include "frame/grace.h"
#include "util/error.h"

static struct frames *frames_of(const struct extent *extent)
{
	return extent->segment->frames;
}

static int make_table(struct extent *extent)
{
	if (extent->loose)
		return 0;

	size_t pages = extent_pages(extent);
	struct loose *loose = calloc(1, sizeof(*loose) + pages * (sizeof(loose->owner[0]) + sizeof(loose->flags[0])));

	if (!loose)
		return fail_no_memory();
	loose->pages = loose->returned_lo = pages;
	loose->extent = extent;
	loose->flags = (uint16_t *)&loose->owner[pages];
	list_init(&loose->link);
	extent->loose = loose;
	return 0;
}

int loose_prepare(struct extent *extent)
{
	pthread_mutex_lock(&frames_of(extent)->lock);

	int err = make_table(extent);

	pthread_mutex_unlock(&frames_of(extent)->lock);
	return err;
}

static bool is_out(const struct xpfo_tenant *owner)
{
	return owner != OWNER_HOME && owner != OWNER_RETURNED;
}

/* The frames of run all have one owner. */
static void assign(struct frame_run run, struct xpfo_tenant *owner)
{
	struct loose *loose = run.extent->loose;
	struct xpfo_tenant *before = load_relaxed(&loose->owner[run.first]);

	loose->out += run.n * is_out(owner) - run.n * is_out(before);
	frames_of(run.extent)->host_pages += run.n * (owner == OWNER_HOST) - run.n * (before == OWNER_HOST);
	for (size_t i = 0; i < run.n; i++)
		store_release(&loose->owner[run.first + i], owner);
}

void loose_assign(struct frame_run run, struct xpfo_tenant *owner)
{
	pthread_mutex_lock(&frames_of(run.extent)->lock);
	assign(run, owner);
	pthread_mutex_unlock(&frames_of(run.extent)->lock);
}

/* Takes the lowest fit in a host extent; -ENOSPC if there is none. */
static int take_from(struct loose *loose, size_t n, struct frame_run *out)
{
	size_t first = runs_find(&loose->runs, n);
	int err = first + n > loose->pages ? -ENOSPC : runs_reserve(&loose->runs, first + n);

	if (err)
		return err;
	runs_take(&loose->runs, first, n);
	*out = (struct frame_run){loose->extent, first, n};
	assign(*out, OWNER_HOST);
	return 0;
}

/* On failure *extent may be left for the caller to destroy, once it has dropped the lock. */
static int take_from_new_extent(struct frames *frames, size_t n, struct extent **extent, struct frame_run *out)
{
	size_t needed = slots_for(n);
	int err = extent_create_locked(frames, needed, max(needed, slots_for(frames->host_pages)), extent);

	if (err || (err = make_table(*extent)))
		return err;

	struct loose *loose = (*extent)->loose;
	struct frame_run all = {*extent, 0, loose->pages};

	(*extent)->for_host = true;
	if (frames->host_view == HOST_VIEW_CLOSED &&
	    (err = os_protect(run_host(all), run_len(all), OS_OPEN, OS_NO_KEY)))
		return err;
	if (!(err = take_from(loose, n, out)))
		list_append(&frames->host_extents, &loose->link);
	return err;
}

int loose_alloc(struct frames *frames, size_t n, struct frame_run *out)
{
	struct extent *fresh = NULL;
	struct loose *loose;
	int err = -ENOSPC;

	pthread_mutex_lock(&frames->lock);
	list_for_each (loose, &frames->host_extents, struct loose, link)
		if ((err = take_from(loose, n, out)) != -ENOSPC)
			break;
	if (err == -ENOSPC)
		err = take_from_new_extent(frames, n, &fresh, out);
	pthread_mutex_unlock(&frames->lock);
	if (err && fresh)
		extent_destroy(fresh);
	return err;
}

static size_t count_owned(struct loose *loose, size_t first, size_t end, const struct xpfo_tenant *owner)
{
	size_t i = first;

	while (i < end && load_relaxed(&loose->owner[i]) == owner)
		i++;
	return i - first;
}

int loose_claim(struct frames *frames, const void *host, size_t n, struct xpfo_tenant *owner, struct frame_run *out)
{
	struct location at;

	/* The section keeps other pools' segments alive for the lookup, and the lock keeps ours afterwards. */
	pthread_mutex_lock(&frames->lock);

	atomic_size_t *section = grace_enter();
	bool ours =
		directory_find(host, &at) && at.in_host_view && at.owner == OWNER_HOST && at.segment->frames == frames;

	grace_exit(section);
	if (ours) {
		struct loose *loose = at.extent->loose;

		*out = (struct frame_run){at.extent, at.page, n};
		ours = count_owned(loose, at.page, min(at.page + n, loose->pages), OWNER_HOST) == n;
	}
	if (ours)
		assign(*out, owner);
	pthread_mutex_unlock(&frames->lock);
	return ours ? 0 : fail(EINVAL, "the range is not all host pages of this pool");
}

/* One empty host extent is kept, so that a page that comes and goes does not make and unmake one each time. */
static bool is_surplus(struct extent *extent)
{
	struct loose *loose = extent->loose, *other;

	if (loose->out || extent->tenant)
		return false;
	/* Frames that nobody can use come back only with the whole extent. */
	if (!extent->for_host || runs_find(&loose->runs, loose->pages))
		return true;
	list_for_each (other, &frames_of(extent)->host_extents, struct loose, link)
		if (other != loose && !other->out)
			return true;
	return false;
}

void loose_free(struct frame_run run, bool open_in_host)
{
	struct extent *extent = run.extent;
	struct frames *frames = frames_of(extent);
	struct loose *loose = extent->loose;
	bool reusable = run_cut_off(run);

	if (reusable && rests_open(extent) && !open_in_host && frames->host_view != HOST_VIEW_OPEN)
		reusable = !os_protect(run_host(run), run_len(run), OS_OPEN, OS_NO_KEY);

	pthread_mutex_lock(&frames->lock);
	if (!reusable) {
		assign(run, OWNER_NOBODY);
		loose->out -= run.n;
	} else if (extent->for_host) {
		assign(run, OWNER_HOME);
		runs_put(&loose->runs, run.first, run.n);
	} else {
		assign(run, OWNER_RETURNED);
		loose->returned_lo = min(loose->returned_lo, run.first);
		loose->returned_hi = max(loose->returned_hi, run.first + run.n);
		store_relaxed(&extent->has_returns, true);
	}

	bool surplus = is_surplus(extent);

	if (surplus)
		list_remove(&loose->link);
	pthread_mutex_unlock(&frames->lock);
	frames_uncharge(frames, run.n);
	if (surplus)
		extent_destroy(extent);
}

bool loose_find_returned(struct extent *extent, struct frame_run *out)
{
	pthread_mutex_lock(&frames_of(extent)->lock);

	struct loose *loose = extent->loose;

	while (loose->returned_lo < loose->returned_hi && loose->owner[loose->returned_lo] != OWNER_RETURNED)
		loose->returned_lo++;
	*out = (struct frame_run){extent, loose->returned_lo, 0};
	out->n = count_owned(loose, loose->returned_lo, loose->returned_hi, OWNER_RETURNED);
	if (!out->n) {
		loose->returned_lo = loose->pages;
		loose->returned_hi = 0;
		store_relaxed(&extent->has_returns, false);
	}
	pthread_mutex_unlock(&frames_of(extent)->lock);
	return out->n;
}
