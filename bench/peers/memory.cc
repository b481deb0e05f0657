// SPDX-License-Identifier: MIT
// Rows for memory, as the kernel counts it.
#include "allocators.h"
#include "random.h"
#include "tenants.h"

#include <cstring>
#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xpfo/fault.h>

namespace peers
{
namespace
{

// The pages of every memfd that the process has open, mapped or not.
size_t memfd_bytes()
{
	DIR *const descriptors = bench::check_ptr(opendir("/proc/self/fd"), "opendir");
	const int folder = bench::check_sys(dirfd(descriptors), "dirfd");
	size_t bytes = 0;
	while (const dirent *entry = readdir(descriptors)) {
		char target[8] = "";
		struct stat file{};
		if (readlinkat(folder, entry->d_name, target, sizeof target - 1) < 0 || strcmp(target, "/memfd:") != 0)
			continue;
		bench::check_sys(fstatat(folder, entry->d_name, &file, 0), "fstatat");
		bytes += file.st_blocks * 512;
	}
	bench::check_sys(closedir(descriptors), "closedir");
	return bytes;
}

struct Usage {
	double memfd = static_cast<double>(memfd_bytes());
	double anonymous = static_cast<double>(proc_bytes("/proc/self/smaps_rollup", "Anonymous"));
	double page_tables = static_cast<double>(proc_bytes("/proc/self/status", "VmPTE"));
	double slab = static_cast<double>(proc_bytes("/proc/meminfo", "Slab")); // of the whole machine

	double total() const { return memfd + anonymous + page_tables; }
};

void idle_tenants(bool called)
{
	const size_t count = full_or_smoke<size_t>(100000, 100);
	need_memory(count * 8 * page_size());
	std::vector<bench::Tenant> tenants(count);
	const Usage before;
	const bench::Pool pool = bench::make_pool();
	for (bench::Tenant &tenant : tenants) {
		tenant = bench::make_tenant(pool);
		const auto fill = [](void *) { memset(TenantHeap::alloc(64), 1, 64); };
		if (called) {
			bench::check(xpfo_call(tenant.get(), fill, nullptr, nullptr), "xpfo_call");
		} else {
			const bench::Inside inside(tenant);
			fill(nullptr);
		}
	}
	// A tenant counts as idle once the background thread has seen it unused.
	for (int waits = full_or_smoke(40, 0); called && waits && stats_of(pool).cached_bytes; waits--)
		usleep(500'000);
	take_turns([&]() -> Figures {
		const Usage now;
		const auto each = [&](double bytes) { return bytes / static_cast<double>(count); };
		expect(each(now.memfd - before.memfd) >= 64, "the tenants' pages were not counted");
		return {{"memory", Unit::bytes, each(now.total() - before.total())},
		        {"of which its pages", Unit::bytes, each(now.memfd - before.memfd)},
		        {"of which page tables", Unit::bytes, each(now.page_tables - before.page_tables)},
		        {"of which the library's metadata", Unit::bytes, each(now.anonymous - before.anonymous)},
		        {"besides, growth of the kernel's slabs", Unit::bytes, each(now.slab - before.slab)}};
	});
}

// Fills a heap with written blocks, then replaces random ones by others of new sizes, `churns` times the heap in all.
template <typename Heap> void resident(Sizes sizes, size_t churns)
{
	struct Block {
		void *memory;
		size_t size;
	};
	const size_t target = full_or_smoke(100 * MiB, 2 * MiB);
	std::vector<Block> blocks(target / 128); // resident before the count starts
	size_t count = 0, live = 0, allocated = 0;
	Random random;

	const Usage before;
	const Heap heap;
	while (allocated < (1 + churns) * target || live < target) {
		if (live < target) {
			const size_t size = sizes.at(random.fraction());
			blocks.at(count++) = {memset(heap.alloc(size), 1, size), size};
			live += size;
			allocated += size;
		} else {
			Block &victim = blocks[random.below(count)];
			heap.release(victim.memory);
			live -= victim.size;
			victim = blocks[--count];
		}
	}
	// Counted at once: neither side is trimmed, or given time to return what it has cached.
	const double bytes = Usage().total() - before.total();
	expect(bytes >= static_cast<double>(live) / 2, "the heap's pages were not counted");
	take_turns([&]() -> Figures { return {{"memory", Unit::bytes, bytes}}; });
}

} // namespace

void add_memory_rows(Rows &rows)
{
	rows.push_back({"heap/memory/idle",
	                "memory per tenant with one small object, 100,000 tenants",
	                {{"libxpfo", [] { idle_tenants(false); }, {Goal::limit, 16 * KiB, 11 * KiB}}},
	                1});
	rows.push_back({"guarded/idle",
	                "memory per idle tenant that has been called, 100,000 tenants",
	                {{"libxpfo", [] { idle_tenants(true); }, {Goal::limit, 16 * KiB, 11 * KiB}}},
	                1});

	const auto add = [&](const std::string &name, const std::string &range, Sizes sizes) {
		for (const size_t churns : {0, 3})
			rows.push_back({"heap/memory/" + name + (churns ? "/churned" : "/filled"),
			                churns ? "the same, after replacing it three times over"
			                       : "resident memory of a 100 MiB heap, " + range,
			                {{"libxpfo", [=] { resident<TenantHeap>(sizes, churns); }},
			                 {"jemalloc",
			                  [=] { resident<JemallocArena>(sizes, churns); },
			                  {Goal::at_most, 1.15, 1}}},
			                1});
	};
	add("small", "16–528 B", {16, 528});
	add("mixed", "16 B to 16 KiB", {16, 16 * KiB, true});
	add("large", "16 B to 1 MiB", {16, MiB, true});
}

} // namespace peers
