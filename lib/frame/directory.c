/* SPDX-License-Identifier: MIT */
/* From any address to its frame and owner. Writers publish a new sorted table and free the old after a grace period. */
#include "frame/directory.h"

#include <stdlib.h>
#include <xpfo/xpfo.h>

#include "frame/filter.h"
#include "frame/grace.h"
#include "os/child.h"
#include "os/tools.h"
#include "util/error.h"
#include "util/memory.h"

/* Neighbouring reservations become one entry if their deadlines agree but for these bits. */
#define DEADLINE_SLACK_BITS 10

/* The deadline of a reservation that holds the stack which this process was forked on, and so is never given up. */
#define FOR_GOOD UINT64_MAX

struct entry {
	uintptr_t start;
	atomic_size_t len;                 /* 0 once it is given up, so that this needs no memory */
	_Atomic(struct segment *) segment; /* NULL in a bare reservation */
	uint64_t deadline;                 /* of a bare reservation; under the lock */
};

struct table {
	size_t count, live;
	struct entry entries[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for writers; taken after frames->lock */
static _Atomic(struct table *) current;

_Atomic uint64_t xpfo_private_filter[FILTER_WORDS];

static int by_start(const void *a, const void *b)
{
	uintptr_t x = ((const struct entry *)a)->start, y = ((const struct entry *)b)->start;

	return (x > y) - (x < y);
}

/* The last entry that starts at or below addr, or else the first. */
static struct entry *search(struct table *table, const void *addr)
{
	struct entry *entry = table->entries;

	for (size_t n = table->count; n > 1; n -= n / 2)
		if (entry[n / 2].start <= (uintptr_t)addr)
			entry += n / 2;
	return entry;
}

static bool can_join(const struct entry *a, const struct entry *b, size_t most)
{
	return !a->segment && !b->segment && a->start + a->len == b->start && a->len + b->len <= most &&
	       !((a->deadline ^ b->deadline) >> DEADLINE_SLACK_BITS);
}

/* Copies the entries that are still in use. */
static void copy_entries(struct table *to, const struct table *from)
{
	/* An entry is given up whole, so it must be small beside the space that graves may take. */
	size_t most = os_address_space_to_spare() / 16;
	struct entry *last = NULL;

	for (const struct entry *entry = from->entries; entry < from->entries + from->count; entry++) {
		if (!entry->len)
			continue;
		if (last && can_join(last, entry, most)) {
			last->len += entry->len;
			last->deadline = max(last->deadline, entry->deadline);
		} else {
			last = &to->entries[to->count++];
			*last = (struct entry){entry->start, entry->len, entry->segment, entry->deadline};
		}
	}
}

int directory_add(struct segment *segment)
{
	pthread_mutex_lock(&lock);

	struct table *old = current;
	struct table *table = own_calloc(1, sizeof(*table) + ((old ? old->live : 0) + 1) * sizeof(struct entry));

	if (!table) {
		pthread_mutex_unlock(&lock);
		return fail_no_memory();
	}
	if (old)
		copy_entries(table, old);
	table->entries[table->count++] =
		(struct entry){(uintptr_t)segment->file.reservation, os_footprint(segment->file.size), segment, 0};
	table->live = table->count;
	qsort(table->entries, table->count, sizeof(struct entry), by_start);
	filter_add(segment->file.reservation, os_footprint(segment->file.size));
	current = table;
	pthread_mutex_unlock(&lock);
	grace_wait();
	own_free(old);
	return 0;
}

/* How many bytes of bare reservations run on from an entry, down or up, counted until they pass a page directory. */
static size_t bare_beside(const struct table *table, const struct entry *entry, int step)
{
	size_t bytes = 0;

	for (ptrdiff_t i = entry - table->entries + step; i >= 0 && (size_t)i < table->count && bytes < GIB;
	     i += step) {
		const struct entry *other = &table->entries[i];
		uintptr_t edge = step > 0 ? entry->start + entry->len + bytes : entry->start - bytes - other->len;

		if (other->segment || other->deadline == FOR_GOOD || other->start != edge)
			break;
		bytes += other->len;
	}
	return min(bytes, GIB);
}

/* The kernel frees a page directory only if one call unmaps all that it covers. Only memory is at stake. */
static void free_shared_tables(const struct table *table, const struct entry *entry)
{
	size_t below = bare_beside(table, entry, -1), above = bare_beside(table, entry, 1);

	if (below || above)
		os_reserve_again((char *)entry->start - below, below + entry->len + above);
}

void directory_bury(struct segment *segment, uint64_t deadline)
{
	/* Under the lock, so that the leak check never scans a closed file, and nobody unreserves an open one. */
	pthread_mutex_lock(&lock);

	struct entry *entry = search(current, segment->file.reservation);

	entry->deadline = deadline;
	entry->segment = NULL;
	os_file_close(&segment->file);
	free_shared_tables(current, entry);
	pthread_mutex_unlock(&lock);
	grace_wait();
}

struct reservations directory_reservations(void)
{
	struct reservations all = {.first_deadline = UINT64_MAX};

	pthread_mutex_lock(&lock);
	for (size_t i = 0; current && i < current->count; i++) {
		const struct entry *entry = &current->entries[i];

		if (entry->len && !entry->segment && entry->deadline != FOR_GOOD)
			all = (struct reservations){all.count + 1, all.bytes + entry->len,
			                            min(all.first_deadline, entry->deadline)};
	}
	pthread_mutex_unlock(&lock);
	return all;
}

void directory_unreserve(uint64_t deadline)
{
	struct table *unused = NULL;

	pthread_mutex_lock(&lock);
	for (size_t i = 0; current && i < current->count; i++) {
		struct entry *entry = &current->entries[i];

		if (!entry->len || entry->segment || entry->deadline != deadline)
			continue;
		/* The entry goes first, or a block that malloc puts there could be taken for a tenant's. */
		os_unreserve((char *)entry->start, atomic_exchange(&entry->len, 0));
		if (!--current->live)
			unused = atomic_exchange(&current, NULL);
		break;
	}
	pthread_mutex_unlock(&lock);
	if (unused)
		grace_wait();
	own_free(unused);
}

/* Reserves what a child lacks of a range, unless the program has mapped something there. */
static bool fill_gap(char *start, size_t len, struct range kept)
{
	size_t before = min(offset_from(start, kept.start), len);

	return os_reserve_gap(start, before) &&
	       (before == len || os_reserve_gap(kept.start + kept.len, len - before - kept.len));
}

static void inherit(struct entry *entry, struct range kept, uint64_t deadline)
{
	/* The parent's records cannot be freed safely. Keeping them in reach keeps leak checkers quiet. */
	static struct list *volatile inherited;
	struct segment *segment = atomic_exchange(&entry->segment, NULL);
	char *start = (char *)entry->start;

	if (!segment) {
		if (!fill_gap(start, entry->len, kept) || os_keep_from_children(start, entry->len))
			entry->len = 0;
		return;
	}
	segment->link.next = inherited;
	inherited = &segment->link;
	entry->deadline = offset_from(start, kept.start) < entry->len ? FOR_GOOD : deadline;
	if (!fill_gap(segment->file.host, segment->file.size, kept) ||
	    !fill_gap(segment->file.view, segment->file.size, kept) ||
	    (entry->deadline != FOR_GOOD && os_keep_from_children(start, entry->len)))
		entry->len = 0;
}

void directory_forget(struct range kept, uint64_t deadline)
{
	struct table *table = current;

	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	grace_forget();
	if (!table)
		return;
	table->live = 0;
	for (struct entry *entry = table->entries; entry < table->entries + table->count; entry++) {
		if (entry->len && (entry->segment || entry->deadline != FOR_GOOD))
			inherit(entry, kept, deadline);
		table->live += entry->len > 0;
	}
}

void directory_show_pointers(void)
{
	os_notice_child();
	pthread_mutex_lock(&lock);
	for (size_t i = 0; current && i < current->count; i++)
		if (current->entries[i].segment)
			os_file_scan(&current->entries[i].segment->file, tools_keep_pointers);
	pthread_mutex_unlock(&lock);
}

bool directory_find(const void *addr, struct location *out)
{
	struct table *table = current;
	struct entry *entry = table ? search(table, addr) : NULL;

	if (!entry || (uintptr_t)addr - entry->start >= entry->len)
		return false;

	struct segment *segment = entry->segment;

	*out = (struct location){.segment = segment, .owner = segment ? NULL : OWNER_GONE};
	if (!segment)
		return true;

	const struct os_file *file = &segment->file;
	bool in_host_view = offset_from(file->host, addr) < file->size;
	size_t offset = offset_from(in_host_view ? file->host : file->view, addr);

	/* A stray access just outside a view is ours to report too. */
	if (offset >= file->size)
		return true;
	out->host = file->host + offset;
	out->in_host_view = in_host_view;

	struct extent *extent = segment->extents[offset / SLOT_SIZE].head;
	size_t start = extent ? load_relaxed(&extent->offset) : SIZE_MAX;

	if (offset < start) {
		out->owner = extent && load_relaxed(&extent->lead_used) ? extent->tenant : NULL;
		return true;
	}
	out->extent = extent;
	out->page = (offset - start) >> page_shift;

	struct loose *loose = out->extent->loose;

	if (loose && out->page < loose->pages)
		out->owner = load_acquire(&loose->owner[out->page]);
	if (out->owner == OWNER_HOME)
		out->owner = out->extent->tenant;
	return true;
}

bool directory_peek(const void *addr, struct location *out)
{
	/* The table that a child inherits is about memory that it does not have. */
	if (!os_generation())
		return false;

	atomic_size_t *section = grace_enter();
	bool found = directory_find(addr, out);

	grace_exit(section);
	return found;
}

static bool find_in_tenant_view(const void *addr, struct location *at)
{
	return directory_peek(addr, at) && !at->in_host_view && is_tenant(at->owner);
}

struct xpfo_tenant *xpfo_owner(const void *addr)
{
	struct location at;

	return find_in_tenant_view(addr, &at) ? at.owner : NULL;
}

void *xpfo_host_address(const void *addr)
{
	struct location at;

	return find_in_tenant_view(addr, &at) ? at.host : NULL;
}
