// SPDX-License-Identifier: MIT
// A build-like load: short-lived tenants that grow, work and exit, while the host allocates too.
#include "common/cpus.h"
#include "testbed/experiments/experiments.h"

#include <array>
#include <benchmark/benchmark.h>
#include <cstring>
#include <utility>

namespace bench
{

namespace
{

constexpr size_t blocks_per_job = 1024;
constexpr size_t host_buffer_bytes = size_t{64} << 10;

struct Block {
	Block *next;
	size_t size;
};

// Like a compiler's heap: many nodes, some tables and a few buffers, about 0.9 MiB in all.
size_t block_size(uint32_t &seed)
{
	seed = seed * 1664525 + 1013904223;
	const uint32_t kind = seed >> 24, spread = seed >> 8 & 0xffff;
	return sizeof(Block) + spread % (kind < 224 ? 512 : kind < 254 ? 8192 : 65536);
}

// Grows a heap, reads all of it once, and returns its blocks as a list. More work would only hide the differences.
Block *compile(uint32_t seed, void *(*allocate)(size_t))
{
	Block *list = nullptr;
	for (size_t i = 0; i < blocks_per_job; i++) {
		const size_t size = block_size(seed);
		void *block = check_ptr(allocate(size), "malloc");
		list = new (memset(block, int(i), size)) Block{list, size};
	}
	size_t sum = 0;
	for (const Block *block = list; block; block = block->next)
		for (size_t offset = 0; offset < block->size; offset += 64)
			sum += reinterpret_cast<const unsigned char *>(block)[offset];
	benchmark::DoNotOptimize(sum);
	return list;
}

// Each job also replaces the oldest of a few host buffers, as a page cache would.
class Jobs : public Worker
{
protected:
	void *&oldest_buffer() { return buffers_[jobs_++ % buffers_.size()]; }

	std::array<void *, 4> buffers_{};

private:
	size_t jobs_ = 0;
};

class TenantJobs : public Jobs
{
public:
	explicit TenantJobs(const Seat &seat) : pool_(seat.pool) {}

	void operate(size_t index) override
	{
		void *&buffer = oldest_buffer();
		if (buffer)
			check(xpfo_host_free(pool_.get(), buffer, host_buffer_bytes), "xpfo_host_free");
		check(xpfo_host_alloc(pool_.get(), host_buffer_bytes, &buffer), "xpfo_host_alloc");
		memset(buffer, 1, host_buffer_bytes);

		const Tenant tenant = make_tenant(pool_);
		const Inside inside(tenant);
		compile(index, xpfo_malloc);
	}

private:
	const Pool &pool_;
};

class MallocJobs : public Jobs
{
public:
	explicit MallocJobs(const Seat &) {}

	~MallocJobs() override
	{
		for (void *buffer : buffers_)
			free(buffer);
	}

	void operate(size_t index) override
	{
		void *&buffer = oldest_buffer();
		free(std::exchange(buffer, nullptr));
		buffer = memset(check_ptr(malloc(host_buffer_bytes), "malloc"), 1, host_buffer_bytes);

		for (Block *block = compile(index, malloc); block;)
			free(std::exchange(block, block->next));
	}
};

} // namespace

void add_build(Plan &plan)
{
	const std::pair<const char *, xpfo_isolation> modes[] = {
		{"tenants", XPFO_ISOLATE_TENANTS},
		{"closed_only", XPFO_ISOLATE_CLOSED_ONLY},
		{"threads", XPFO_ISOLATE_THREADS},
	};
	for (const bool busy : {false, true}) {
		const unsigned workers = busy ? 1 : cpus().size();
		// Under the default isolation the workers take turns, so a burst grows with their number.
		const size_t jobs = std::max(16U / workers, 2U);
		Case job = {
			.key = {.experiment = "build",
		                .variant = "none",
		                .subject = "malloc",
		                .workers = workers,
		                .busy = busy},
			.operations = jobs,
			.weight = 3,
			.hire = hire<MallocJobs>,
		};
		plan.cases.push_back(job);
		job.hire = hire<TenantJobs>;
		for (const auto &[name, isolation] : modes) {
			job.key.variant = name;
			job.pool = plan.pool_opts();
			job.pool->isolation = isolation;
			if (busy && isolation == XPFO_ISOLATE_TENANTS)
				plan.add_deadlines(job);
			else
				plan.add_policies(job);
		}
	}
}

} // namespace bench
