/* SPDX-License-Identifier: MIT */
/* The question of what points into a tenant. */
#include <stdio.h>

#include "adapters/bridge.h"
#include "adapters/malloc/audit/findings.h"
#include "adapters/malloc/audit/records.h"
#include "adapters/malloc/audit/watch.h"
#include "util/line.h"

struct search {
	struct xpfo_tenant *tenant;
	struct findings findings;
};

/* The pool's host pages have no owner either, but they were never a tenant's block. */
static bool is_in_destroyed_tenant(const void *addr)
{
	struct record record;

	return xpfo_private_holds(addr) && records_find(addr, &record) && record.kind == TENANT_BLOCK;
}

static void search_range(struct search *search, uintptr_t start, size_t len)
{
	for (uintptr_t at = round_up(start, sizeof(void *)); at + sizeof(void *) <= start + len; at += sizeof(void *)) {
		const void *target = *(const void *volatile *)at;

		if (!filter_passes(target))
			continue;

		struct xpfo_tenant *owner = xpfo_owner(target);

		if (search->tenant ? owner == search->tenant : owner || is_in_destroyed_tenant(target))
			findings_add(&search->findings,
			             (struct xpfo_finding){
					     .addr = (void *)at, .origin = "", .target = target, .tenant = owner});
	}
}

static int search_globals(struct dl_phdr_info *object, size_t size, void *search)
{
	(void)size;
	for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++)
		if (part->p_type == PT_LOAD && part->p_flags & PF_W && !is_own_object(object))
			search_range(search, object->dlpi_addr + part->p_vaddr, part->p_memsz);
	return 0;
}

static void search_record(const struct record *record, void *search)
{
	search_range(search, (uintptr_t)record->start, record->size);
}

static void describe(char *message, struct xpfo_finding *finding, const char *place)
{
	struct line owner = {0};
	struct record block;
	bool in_block = records_find(finding->target, &block) && block.kind == TENANT_BLOCK;

	/* An earlier visit may have destroyed it. */
	finding->tenant = xpfo_owner(finding->target);
	finding->target_site = in_block ? block.site->text : NULL;
	line_add(&owner, finding->tenant ? "tenant " : "a destroyed tenant");
	if (finding->tenant)
		line_add_quoted(&owner, xpfo_tenant_name(finding->tenant));
	snprintf(message, MESSAGE_SIZE, "%p, in %s %s, points into %s, to %s%s", finding->addr, place, finding->origin,
	         owner.text,
	         !in_block     ? "no known block"
	         : block.freed ? "a freed block allocated by "
	                       : "a block allocated by ",
	         in_block ? finding->target_site : "");
}

int xpfo_audit_pointers(struct xpfo_tenant *tenant, visitor *visit, void *arg)
{
	struct search search = {.tenant = tenant};
	int err = watch_check();

	if (err)
		return err;
	dl_iterate_phdr(search_globals, &search);
	records_each_live(search_record, &search);
	return findings_report(&search.findings, describe, visit, arg);
}
