// SPDX-License-Identifier: MIT
// Fuzzes the heap, from inside a tenant, from afar and from a second thread.
#include "script.h"

#include <thread>

namespace
{

constexpr size_t most_blocks = 2000;

// Sizes gather round the edges of size classes and pages.
size_t read_size(Script &script)
{
	const size_t kind = script.below(256);
	if (kind < 128)
		return script.below(256);
	if (kind < 248) {
		const size_t steps = 4 + script.below(4);
		return (steps << kind % 15) + script.below(3) - 1;
	}
	if (kind < 253)
		return script.one_of({300 * KiB, MiB, 2 * MiB + 1});
	return script.one_of({SIZE_MAX, SIZE_MAX - page, SIZE_MAX / 2 + 1, SIZE_MAX / 4, SIZE_MAX - 15, 33 * MiB});
}

void allocate(Script &script, size_t count)
{
	Model &model = script.model;
	const auto how = static_cast<Alloc>(script.below(4));
	Tenant &tenant = script.any_tenant();
	const size_t size = read_size(script);
	size_t alignment = alignof(max_align_t);
	if (how == Alloc::aligned)
		alignment = script.below(16) != 15 ? size_t{1} << script.below(17)
		                                   : script.one_of({0, 24, 2 * MiB, 64 * MiB, SIZE_MAX / 2 + 1});
	if (size > 16 * KiB || alignment > page)
		count = 1;
	while (count-- && model.blocks.size() < most_blocks && model.alloc(how, tenant, size, alignment))
		;
}

// Frees up to count blocks, every one or every few.
void release(Script &script, size_t count)
{
	Model &model = script.model;
	const size_t stride = 1 + script.below(3);
	const bool from_afar = script.below(4) == 0;
	auto at = model.blocks.find(script.any_of(model.blocks).view);
	for (size_t i = 0; i < count && at != model.blocks.end(); i++) {
		const Place block = at++->second;
		if (i % stride == 0)
			model.free(block.view, from_afar || block.owner != model.inside);
	}
}

void block_step(Script &script)
{
	Model &model = script.model;
	const size_t kind = script.below(12);
	if (kind < 5) {
		allocate(script, kind ? 1 : script.below(256));
	} else if (kind < 9) {
		release(script, kind > 5 ? 1 : script.below(256));
	} else if (const Place block = script.any_of(model.blocks); block.owner && block.owner == model.inside) {
		model.realloc(block.view,
		              kind == 9 ? block.size * script.below(16) / 8 % (64 * MiB) : read_size(script));
	}
}

// A second thread joins this one in its tenant, with a cache of its own, and exits without leaving.
void visit(Script &script)
{
	if (!script.model.inside || script.model.inside->retired)
		return;
	std::thread([&] {
		CHECK(xpfo_enter(script.model.inside->handle) == 0, "%s", xpfo_last_error());
		for (size_t steps = 1 + script.below(4); steps; steps--)
			block_step(script);
	}).join();
}

// A window on a block stays open while the block is freed and its pages are reused.
void map_or_unmap(Script &script)
{
	Model &model = script.model;
	const Place block = script.any_of(model.blocks);
	if (!block.owner)
		return;
	if (model.windows.empty())
		model.kmap(*block.owner, block.view - reinterpret_cast<uintptr_t>(block.view) % page,
		           1 + script.below(2));
	else
		model.kunmap(*block.owner, model.windows[0].view, model.windows[0].len / page);
}

// Raw pages and the heap draw on the same free pages.
void use_pages(Script &script)
{
	Model &model = script.model;
	const Place place = script.any_of(model.pages);
	const size_t kind = script.below(4);
	if (!place.host || kind == 0) {
		if (model.pages_alloc(script.any_tenant(), 2))
			model.write(model.last, 2);
	} else if (!place.owner) {
		kind == 1 ? model.give(script.any_tenant(), place.host, 1) : model.host_free(place.host, 1);
	} else {
		kind == 1 ? model.pages_free(*place.owner, place.view, 1) : model.take(*place.owner, place.view, 1);
	}
}

void step(Script &script)
{
	const size_t kind = script.below(24);
	if (kind < 16)
		block_step(script);
	else if (kind < 20)
		script.tenant_step();
	else if (kind < 21)
		visit(script);
	else if (kind < 22)
		map_or_unmap(script);
	else
		use_pages(script);
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	Script script(data, size);
	script.model.enter(script.any_tenant());
	script.run(step);
	return 0;
}
