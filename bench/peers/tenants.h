// SPDX-License-Identifier: MIT
// Sets of resident, closed regions that can be opened one at a time: libxpfo's tenants, and what stands in for them.
#pragma once

#include "common/handles.h"
#include "timing.h"

#include <sodium.h>
#include <sys/mman.h>

namespace peers
{

size_t page_size();

// Writes a byte of every page.
void touch_pages(void *memory, size_t bytes);

inline constexpr Nanoseconds usual_patience = 2500ms;

// Repeats op until the pool has stopped promoting tenants. The library gets no hint. While some are left to promote,
// only a pause as long as patience counts as having stopped.
void settle(const bench::Pool &pool, const std::function<void()> &op, Nanoseconds patience = usual_patience);

// Skips the row unless the machine has this much memory to spare.
void need_memory(size_t bytes);

// A field of a file in /proc that is given in kB, as bytes.
size_t proc_bytes(const char *path, const std::string &field);

// What the sets have in common.
class Regions
{
public:
	size_t count() const { return regions_.size(); }
	void *memory(size_t index) const { return regions_[index].memory; }
	size_t bytes(size_t index) const { return regions_[index].bytes; }
	static void warm_up(const std::function<void()> & /*op*/, Nanoseconds /*patience*/ = {}) {}

protected:
	// Makes open memory resident, and keeps it.
	void add(void *memory, size_t bytes);

private:
	struct Region {
		void *memory;
		size_t bytes;
	};
	std::vector<Region> regions_;
};

// Tenants of a new pool, each with one block from its heap.
class Tenants : public Regions
{
public:
	explicit Tenants(const std::vector<size_t> &sizes, xpfo_pool_opts opts = {});
	void open(size_t index) const { bench::check(xpfo_enter(handle(index)), "xpfo_enter"); }
	static void close(size_t /*index*/) { xpfo_leave(); }
	void warm_up(const std::function<void()> &op, Nanoseconds patience = usual_patience) const
	{
		settle(pool_, op, patience);
	}
	xpfo_tenant *handle(size_t index) const { return tenants_[index].get(); }
	const bench::Pool &pool() const { return pool_; }

private:
	bench::Pool pool_;
	std::vector<bench::Tenant> tenants_;
};

// The plain switch: a mapping each, in small pages. They are a memfd's, which mprotect changes faster than anonymous
// ones.
class PlainMappings : public Regions
{
public:
	explicit PlainMappings(const std::vector<size_t> &sizes);
	void open(size_t index) const { protect(index, PROT_READ | PROT_WRITE); }
	void close(size_t index) const { protect(index, PROT_NONE); }

private:
	void protect(size_t index, int rights) const
	{
		bench::check_sys(mprotect(memory(index), bytes(index), rights), "mprotect");
	}
};

struct SodiumHeap {
	SodiumHeap() { expect(sodium_init() >= 0, "sodium_init failed"); }
	static void *alloc(size_t size) { return bench::check_ptr(sodium_malloc(size), "sodium_malloc"); }
	static void release(void *block) { sodium_free(block); }
};

class SodiumRegions : public Regions
{
public:
	explicit SodiumRegions(const std::vector<size_t> &sizes);
	void open(size_t index) const { bench::check_sys(sodium_mprotect_readwrite(memory(index)), "sodium_mprotect"); }
	void close(size_t index) const { bench::check_sys(sodium_mprotect_noaccess(memory(index)), "sodium_mprotect"); }
};

// The switch that most rows time: enter, write one byte, leave.
template <typename Set> void visit(const Set &set, size_t index)
{
	set.open(index);
	touch(set.memory(index));
	set.close(index);
}

inline xpfo_pool_stats stats_of(const bench::Pool &pool)
{
	xpfo_pool_stats stats{};
	stats.size = sizeof stats;
	bench::check(xpfo_pool_get_stats(pool.get(), &stats), "xpfo_pool_get_stats");
	return stats;
}

} // namespace peers
