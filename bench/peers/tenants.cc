// SPDX-License-Identifier: MIT
// Sets of resident, closed regions that can be opened one at a time: libxpfo's tenants, and what stands in for them.
#include "tenants.h"

#include <fstream>
#include <unistd.h>

namespace peers
{

using bench::check_sys;

size_t page_size()
{
	static const size_t size = check_sys(sysconf(_SC_PAGESIZE), "sysconf");
	return size;
}

void touch_pages(void *memory, size_t bytes)
{
	const size_t step = page_size();
	for (size_t offset = 0; offset < bytes; offset += step)
		touch(static_cast<char *>(memory) + offset);
}

void settle(const bench::Pool &pool, const std::function<void()> &op, Nanoseconds patience)
{
	const auto start = Clock::now();
	auto changed = start;
	for (size_t before = 0;;) {
		time_for(turn_length(100ms), op);
		const xpfo_pool_stats stats = stats_of(pool);
		const auto now = Clock::now();
		if (const size_t promoted = stats.hot_tenants + stats.huge_bytes; promoted != before) {
			before = promoted;
			changed = now;
		}
		// A pause proves little while something that deserves promoting is left.
		const bool small = stats.tenant_bytes < stats.tenants * 128 * KiB;
		const bool complete =
			stats.hot_tenants == stats.tenants && (small || stats.huge_bytes >= stats.tenant_bytes);
		if (smoke || now - changed > (complete ? 150ms : patience) || now - start > 15s)
			return;
	}
}

size_t proc_bytes(const char *path, const std::string &field)
{
	std::ifstream file(path);
	for (std::string line; std::getline(file, line);)
		if (line.starts_with(field + ":"))
			return std::stoull(line.substr(field.size() + 1)) * KiB;
	skip(std::string(path) + " has no " + field);
}

void need_memory(size_t bytes)
{
	if (proc_bytes("/proc/meminfo", "MemAvailable") < bytes)
		skip("it needs " + std::to_string(bytes / MiB) + " MiB of available memory");
}

void Regions::add(void *memory, size_t bytes)
{
	touch_pages(memory, bytes);
	regions_.push_back({memory, bytes});
}

Tenants::Tenants(const std::vector<size_t> &sizes, xpfo_pool_opts opts) : pool_(bench::make_pool(opts))
{
	xpfo_tenant_opts uncapped{};
	uncapped.max_bytes = SIZE_MAX;
	for (const size_t size : sizes) {
		const bench::Inside inside(tenants_.emplace_back(bench::make_tenant(pool_, uncapped)));
		add(bench::check_ptr(xpfo_malloc(size), "xpfo_malloc"), size);
	}
}

PlainMappings::PlainMappings(const std::vector<size_t> &sizes)
{
	const int file = check_sys(memfd_create("plain", MFD_CLOEXEC), "memfd_create");
	off_t offset = 0;
	for (const size_t size : sizes) {
		// The gap in the file keeps neighbours from merging, so no switch has to split a mapping.
		const off_t end = offset + static_cast<off_t>((size / page_size() + 2) * page_size());
		check_sys(ftruncate(file, end), "ftruncate");
		void *memory = map_shared(size, file, offset);
		if (madvise(memory, size, MADV_NOHUGEPAGE) < 0 && errno != EINVAL) // a kernel with no huge pages
			bench::fail(errno, "madvise");
		add(memory, size);
		close(count() - 1);
		offset = end;
	}
	check_sys(::close(file), "close");
}

SodiumRegions::SodiumRegions(const std::vector<size_t> &sizes)
{
	const SodiumHeap heap;
	for (const size_t size : sizes) {
		add(heap.alloc(size), size);
		close(count() - 1);
	}
}

} // namespace peers
