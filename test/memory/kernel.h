// SPDX-License-Identifier: MIT
// What the memory tests ask the kernel, and the work that several of them share.
#pragma once

#include "scene.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

// What a tenant may keep of its free pages for good.
constexpr size_t kept_bytes = 64 * KiB;

// Whether the kernel holds no more than the statistics say. They are read on both sides, as the keeper changes them.
inline testing::AssertionResult adds_up(xpfo_pool *pool)
{
	size_t held = 0, counted = 0;
	for (int tries = 0; tries < 3; tries++) {
		counted = stats_of(pool).bytes;
		held = pool_memory();
		if (held <= std::max(counted, stats_of(pool).bytes))
			return testing::AssertionSuccess();
	}
	return testing::AssertionFailure() << held << " bytes are held, and " << counted << " counted";
}

// How many pages of a range have an entry in the page tables.
inline size_t mapped_pages(const char *addr, size_t len)
{
	std::vector<uint64_t> entries(len / page);
	const auto size = static_cast<ssize_t>(entries.size() * sizeof(uint64_t));
	const auto offset = static_cast<off_t>(reinterpret_cast<uintptr_t>(addr) / page * sizeof(uint64_t));
	const int map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	must(map >= 0 && pread(map, entries.data(), size, offset) == size ? 0 : -EIO);
	close(map);
	return std::ranges::count_if(entries, [](uint64_t entry) { return entry >> 63; });
}

inline long faults_of_this_thread()
{
	rusage usage{};
	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_minflt;
}

// Writes len bytes of small blocks in the current tenant, as a program that builds something does. Returns the first.
inline char *grow(size_t len)
{
	char *first = nullptr;
	for (size_t done = 0; done < len; done += KiB) {
		char *block = heap_alloc(KiB);
		must(block ? 0 : -ENOMEM);
		memset(block, 'g', KiB);
		first = first ? first : block;
	}
	return first;
}

inline void read_each_page(const char *addr, size_t len)
{
	for (size_t at = 0; at < len; at += page)
		load(addr + at);
}
