// SPDX-License-Identifier: MIT
// Fuzzes pages, hand-offs, windows and write-protection.
#include "script.h"

namespace
{

// The library's extents start at multiples of this. Two allocations that meet there cannot be passed as one range.
constexpr size_t extent_bytes = 32 * MiB;

constexpr size_t most_pages = 3000;

void allocate(Script &script)
{
	Model &model = script.model;
	const size_t n = script.below(32) != 31 ? script.below(12) : script.one_of({33, 64, 65, 130, 511, 513});
	if (model.pages.size() + n > most_pages)
		return;
	if ((script.below(3) ? model.pages_alloc(script.any_tenant(), n) : model.host_alloc(n)) && script.below(8) != 7)
		model.write(model.last, n);
}

// Heap pages lie among the others, and a block that nearly fills an extent pushes later pages into the next.
void use_heap(Script &script)
{
	Model &model = script.model;
	const size_t choice = script.below(256);
	if (choice % 2 == 0 && !model.blocks.empty())
		model.free(script.any_of(model.blocks).view, true);
	else if (choice != 255 || model.blocks.empty())
		model.alloc(Alloc::tenant_malloc, script.any_tenant(),
		            choice == 255 ? extent_bytes - 16 * page : choice * 200);
}

void unmap(Script &script)
{
	Model &model = script.model;
	if (model.windows.empty())
		return;
	const Window window = model.windows[script.below(256) % model.windows.size()];
	for (Tenant &tenant : model.tenants)
		if (tenant.handle == xpfo_owner(window.view))
			model.kunmap(tenant, window.view, window.len / page);
}

// A range starts at a page that has an owner, and may run on into anything. Now and then it is misaligned, in the
// wrong view or passed with the wrong tenant.
void use_range(Script &script)
{
	Model &model = script.model;
	const Place place = script.any_of(model.pages);
	if (!place.host)
		return;
	const size_t n = script.one_of({1, 1, 1, 1, 1, 1, 2, 2, 2, 3, 3, 4, 7, 0, 64, 500});
	if (reinterpret_cast<uintptr_t>(place.host) % extent_bytes + n * page > extent_bytes)
		return;
	Tenant &tenant = script.tenant_for(place);
	const size_t twist = script.below(64), what = script.below(14);
	char *addr = (place.owner != nullptr) == (twist == 63) || !place.view ? place.host : place.view;
	if (twist == 62 && what < 12)
		addr += 8;

	if (!place.owner && twist != 61) {
		if (what < 9)
			model.give(tenant, addr, n);
		else if (what < 12)
			model.host_free(addr, n);
		else
			model.write(place.host, n);
	} else if (what < 3) {
		model.take(tenant, addr, n);
	} else if (what < 5) {
		model.pages_free(tenant, addr, n);
	} else if (what < 8) {
		model.protect(tenant, addr, n, what != 7);
	} else if (what < 9) {
		model.discard(tenant, addr, n);
	} else if (what < 11) {
		if (twist != 62 || !tenant.has_heap)
			model.kmap(tenant, addr, n);
	} else if (what < 12) {
		model.kunmap(tenant, addr, n);
	} else if (what < 13) {
		model.copy_from(tenant, addr, n);
	} else {
		model.copy_to(tenant, addr);
		model.write(place.host + page, n);
	}
}

void step(Script &script)
{
	const size_t kind = script.below(20);
	if (kind < 3)
		allocate(script);
	else if (kind < 13)
		use_range(script);
	else if (kind < 15)
		unmap(script);
	else if (kind < 19)
		script.tenant_step();
	else
		use_heap(script);
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	Script(data, size).run(step);
	return 0;
}
