/* SPDX-License-Identifier: MIT */
/* From any address to its frame and owner. Writers publish a new sorted table and free the old after a grace period. */
#include "frame/directory.h"

#include <stdlib.h>
#include <xpfo/xpfo.h>

#include "frame/grace.h"
#include "os/tools.h"
#include "util/error.h"

struct entry {
	uintptr_t start;
	_Atomic(struct segment *) segment; /* NULL once removed, so that removing needs no memory */
};

struct table {
	struct table *inherited; /* see directory_forget() */
	size_t count, live;
	struct entry entries[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for writers; taken after frames->lock */
static _Atomic(struct table *) current;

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

static void append(struct table *table, struct segment *segment)
{
	struct entry *entry = &table->entries[table->count++];

	entry->start = (uintptr_t)segment->file.reservation;
	atomic_init(&entry->segment, segment);
	table->live++;
}

int directory_add(struct segment *segment)
{
	pthread_mutex_lock(&lock);

	struct table *old = current;
	struct table *table = calloc(1, sizeof(*table) + ((old ? old->live : 0) + 1) * sizeof(struct entry));

	if (!table) {
		pthread_mutex_unlock(&lock);
		return fail_no_memory();
	}
	for (size_t i = 0; old && i < old->count; i++)
		if (old->entries[i].segment)
			append(table, old->entries[i].segment);
	append(table, segment);
	qsort(table->entries, table->count, sizeof(struct entry), by_start);
	current = table;
	pthread_mutex_unlock(&lock);
	grace_wait();
	free(old);
	return 0;
}

void directory_remove(struct segment *segment)
{
	struct table *unused = NULL;

	pthread_mutex_lock(&lock);
	search(current, segment->file.reservation)->segment = NULL;
	if (!--current->live)
		unused = atomic_exchange(&current, NULL);
	pthread_mutex_unlock(&lock);
	grace_wait();
	free(unused);
}

void directory_forget(void)
{
	/* The parent's records cannot be freed safely. Keeping them in reach keeps leak checkers quiet. */
	static struct table *volatile inherited;
	struct table *table = atomic_exchange(&current, NULL);

	/* Valgrind does not know that the views are gone, and its leak check would fault on each word of them. */
	for (size_t i = 0; tools.valgrind && table && i < table->count; i++)
		if (table->entries[i].segment)
			os_file_unmap(&table->entries[i].segment->file);
	if (table) {
		table->inherited = inherited;
		inherited = table;
	}
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	grace_forget();
}

void directory_show_pointers(void)
{
	pthread_mutex_lock(&lock);
	for (size_t i = 0; current && i < current->count; i++)
		if (current->entries[i].segment)
			os_file_scan(&current->entries[i].segment->file, tools_keep_pointers);
	pthread_mutex_unlock(&lock);
}

bool directory_find(const void *addr, struct location *out)
{
	struct table *table = current;
	struct segment *segment = table ? search(table, addr)->segment : NULL;

	if (!segment)
		return false;

	const struct os_file *file = &segment->file;
	bool in_host_view = offset_from(file->host, addr) < file->size;
	size_t offset = offset_from(in_host_view ? file->host : file->view, addr);

	/* A stray access just outside a view is ours to report too. */
	if (offset >= file->size) {
		*out = (struct location){.segment = segment};
		return offset_from(file->reservation, addr) < os_file_footprint(file);
	}
	*out = (struct location){
		.segment = segment,
		.extent = segment->extents[offset / SLOT_SIZE].head,
		.host = file->host + offset,
		.in_host_view = in_host_view,
	};
	if (!out->extent)
		return true;
	out->page = (offset - (out->extent - segment->extents) * SLOT_SIZE) >> page_shift;

	struct loose *loose = out->extent->loose;

	if (loose && out->page < loose->pages)
		out->owner = load_acquire(&loose->owner[out->page]);
	if (out->owner == OWNER_HOME)
		out->owner = out->extent->tenant;
	return true;
}

static bool find_in_tenant_view(const void *addr, struct location *at)
{
	atomic_size_t *section = grace_enter();
	bool found = directory_find(addr, at);

	grace_exit(section);
	return found && !at->in_host_view && is_tenant(at->owner);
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
