/* SPDX-License-Identifier: MIT */
/* The records, in a hash table by their start. */
#include "adapters/malloc/audit/records.h"

#include <sched.h>

#include "adapters/malloc/host.h"

#define FIRST_BITS 12

/* The record of a block that is gone may be dropped once this many newer ones have been made. */
#define MEMORY ((uint64_t)1 << 18)

#define TRIES_IN_A_HANDLER 1000

static struct table {
	struct record *slots;
	unsigned bits;
	size_t room, used;
} table;
static uint64_t serial;

/* No mutex, since xpfo-blocking would wait for one outside the tenant, in the middle of a call of its heap. */
static atomic_flag locked = ATOMIC_FLAG_INIT;
static THREAD_LOCAL unsigned depth;

static bool lock_within(uint64_t tries)
{
	if (depth++)
		return true;
	while (atomic_flag_test_and_set(&locked)) {
		if (!--tries) {
			depth--;
			return false;
		}
		sched_yield();
	}
	return true;
}

void records_lock(void)
{
	lock_within(UINT64_MAX);
}

void records_unlock(void)
{
	if (depth == 1)
		atomic_flag_clear(&locked);
	depth--;
}

static struct record *slot_for(const struct table *in, const char *start)
{
	size_t index = scatter((uintptr_t)start) >> (64 - in->bits);

	while (in->slots[index].start && in->slots[index].start != start)
		index = (index + 1) & (in->room - 1);
	return &in->slots[index];
}

static bool is_worth_keeping(const struct record *record)
{
	return record->start && (serial - record->serial < MEMORY ||
	                         (!record->freed && (record->kind != TENANT_BLOCK || xpfo_owner(record->start))));
}

/* Leaves the table at most a third full. */
static bool rebuild(void)
{
	struct table next = {.bits = FIRST_BITS};
	size_t kept = 0;

	for (size_t i = 0; i < table.room; i++)
		kept += is_worth_keeping(&table.slots[i]);
	while ((next.room = (size_t)1 << next.bits) < 3 * kept)
		next.bits++;
	if (!(next.slots = beneath()->calloc(next.room, sizeof(*next.slots))))
		return false;
	for (size_t i = 0; i < table.room; i++) {
		if (is_worth_keeping(&table.slots[i])) {
			*slot_for(&next, table.slots[i].start) = table.slots[i];
			next.used++;
		}
	}
	beneath()->free(table.slots);
	table = next;
	return true;
}

static void end(struct record *record)
{
	if (!record->freed && record->kind == HOST_BLOCK_FROM_INSIDE)
		record->site->live_bytes -= record->size;
	record->freed = true;
}

bool records_add(struct record record)
{
	records_lock();

	bool fits = table.used < table.room / 3 * 2 || rebuild();

	if (fits) {
		struct record *slot = slot_for(&table, record.start);

		table.used += !slot->start;
		/* A block that was resized in place counts as a new one. */
		end(slot);
		*slot = record;
		slot->serial = ++serial;
		if (record.kind == HOST_BLOCK_FROM_INSIDE) {
			record.site->bytes += record.size;
			record.site->live_bytes += record.size;
		}
	}
	records_unlock();
	return fits;
}

void records_end(void *start)
{
	records_lock();
	if (table.room)
		end(slot_for(&table, start));
	records_unlock();
}

static bool find_within(uint64_t tries, const void *addr, struct record *out)
{
	*out = (struct record){0};
	if (!lock_within(tries))
		return false;
	for (const struct record *record = table.slots; record < table.slots + table.room; record++)
		if (offset_from(record->start, addr) < max(record->size, 1) && record->serial > out->serial)
			*out = *record;
	records_unlock();
	return out->start;
}

bool records_find(const void *addr, struct record *out)
{
	return find_within(UINT64_MAX, addr, out);
}

bool records_try_to_find(const void *addr, struct record *out)
{
	return !depth && find_within(TRIES_IN_A_HANDLER, addr, out);
}

void records_each_live(void (*visit)(const struct record *record, void *arg), void *arg)
{
	records_lock();
	for (const struct record *record = table.slots; record < table.slots + table.room; record++)
		if (record->start && !record->freed && record->kind != TENANT_BLOCK)
			visit(record, arg);
	records_unlock();
}
