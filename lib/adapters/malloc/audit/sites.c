/* SPDX-License-Identifier: MIT */
/* Sites, and names for addresses. */
#include "adapters/malloc/audit/sites.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unwind.h>

#include "adapters/malloc/callers.h"
#include "adapters/malloc/host.h"

#define BUCKET_BITS 14
#define NAME_SIZE 200

static _Atomic(struct site *) buckets[1 << BUCKET_BITS];

static struct range own_code[4];
static size_t own_count;

bool is_own_object(const struct dl_phdr_info *object)
{
	const char *path = object->dlpi_name;

	/* jemalloc keeps addresses rounded down to 1 GiB, which may fall in a tenant by chance. */
	return is_library(path, "libxpfo") || is_library(path, "libxpfo-malloc") || is_library(path, "libjemalloc");
}

static int note_own_code(struct dl_phdr_info *object, size_t size, void *unused)
{
	(void)size;
	(void)unused;
	for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++)
		if (part->p_type == PT_LOAD && part->p_flags & PF_X && is_own_object(object) &&
		    own_count < ARRAY_LEN(own_code))
			own_code[own_count++] =
				(struct range){(char *)(object->dlpi_addr + part->p_vaddr), part->p_memsz};
	return 0;
}

void sites_init(void)
{
	dl_iterate_phdr(note_own_code, NULL);
}

bool name_address(char *text, size_t size, const void *addr)
{
	struct link_map *object;
	Dl_info info;

	if (!dladdr1(addr, &info, (void **)&object, RTLD_DL_LINKMAP)) {
		snprintf(text, size, "%p", addr);
		return false;
	}
	snprintf(text, size, "%.100s%s(%.64s+%#zx)", info.dli_sname ? info.dli_sname : "", info.dli_sname ? " " : "",
	         basename(info.dli_fname), (size_t)((uintptr_t)addr - object->l_addr));
	return true;
}

struct trace {
	uintptr_t frames[SITE_FRAMES];
	size_t count;
	const char *text; /* NULL to name the frames */
};

static bool is_own_code(uintptr_t pc)
{
	for (size_t i = 0; i < own_count; i++)
		if (offset_from(own_code[i].start, (void *)pc) < own_code[i].len)
			return true;
	return false;
}

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *frame, void *arg)
{
	struct trace *trace = arg;
	uintptr_t pc = _Unwind_GetIP(frame);

	/* Further up, one frame is enough to show that a call came through libxpfo. */
	if (is_own_code(pc) && (!trace->count || is_own_code(trace->frames[trace->count - 1])))
		return _URC_NO_REASON;
	/* One byte back lies in the call itself, and so on its line. */
	if (pc)
		trace->frames[trace->count++] = pc - 1;
	return trace->count < SITE_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static struct site *create(const struct trace *trace)
{
	char text[SITE_FRAMES * (NAME_SIZE + 3)] = "unknown code", *end = text;

	if (trace->text)
		snprintf(text, NAME_SIZE, "%s", trace->text);
	for (size_t i = 0; !trace->text && i < trace->count; i++) {
		end = i ? stpcpy(end + strlen(end), " < ") : end;
		name_address(end, NAME_SIZE, (void *)trace->frames[i]);
	}

	size_t size = strlen(text) + 1;
	struct site *site = beneath()->calloc(1, sizeof(*site) + size);

	if (site) {
		memcpy(site->frames, trace->frames, sizeof(site->frames));
		memcpy(site->text, text, size);
	}
	return site;
}

static struct site *find(struct site *site, const struct trace *trace)
{
	while (site && memcmp(site->frames, trace->frames, sizeof(site->frames)) != 0)
		site = site->next;
	return site;
}

static struct site *site_for(struct trace trace)
{
	uint64_t hash = 0;

	for (size_t i = 0; i < trace.count; i++)
		hash = scatter(hash + trace.frames[i]);

	_Atomic(struct site *) *bucket = &buckets[hash >> (64 - BUCKET_BITS)];
	struct site *first = *bucket, *known, *made = NULL;

	while (!(known = find(first, &trace)) && (made || (made = create(&trace)))) {
		made->next = first;
		if (atomic_compare_exchange_strong(bucket, &first, made))
			return made;
	}
	beneath()->free(made);
	return known;
}

struct site *site_here(void)
{
	struct trace trace = {0};

	_Unwind_Backtrace(add_frame, &trace);
	return site_for(trace);
}

struct site *site_of_file(const struct dl_phdr_info *object)
{
	const char *name = *object->dlpi_name ? basename(object->dlpi_name) : program_invocation_short_name;

	return site_for((struct trace){{(uintptr_t)object->dlpi_phdr}, 1, name});
}

void sites_each(void (*visit)(struct site *site, void *arg), void *arg)
{
	for (size_t i = 0; i < ARRAY_LEN(buckets); i++)
		for (struct site *site = buckets[i]; site; site = site->next)
			visit(site, arg);
}
