// SPDX-License-Identifier: MIT
// A thread with work of its own, which other threads' flushes slow down.
#pragma once

#include "common/cpus.h"
#include "testbed/measure/clocks.h"
#include "testbed/measure/mapping.h"

namespace bench
{

// It walks more pages than the first-level TLB holds and fewer than the second, so it pays for each interrupt and for
// each entry that a flush takes from it.
class Bystander
{
public:
	struct Progress {
		double laps = 0;
		double ns = 0;

		void add(const Progress &from, const Progress &to)
		{
			laps += to.laps - from.laps;
			ns += to.ns - from.ns;
		}
	};

	explicit Bystander(size_t slot)
	{
		touch(memory_.data(), pages * page_size());
		thread_ = std::thread([this, slot] { walk(slot); });
		while (!laps_)
			sched_yield();
	}

	~Bystander()
	{
		stop_ = true;
		thread_.join();
	}

	Progress progress() const { return {double(laps_), double(now_ns())}; }

private:
	static constexpr size_t pages = 256;

	void walk(size_t slot)
	{
		const Pinned pinned(slot);
		const volatile char *memory = memory_.data();
		const size_t page = page_size();
		for (uint64_t lap = 1; !stop_.load(std::memory_order_relaxed); lap++) {
			// The byte read is 0. Using it makes each load wait for the last; offsets spread over cache
			// sets.
			for (size_t i = 0; i < pages; i++)
				i += static_cast<unsigned char>(memory[i * page + i % 64 * 64 + 1]);
			laps_.store(lap, std::memory_order_relaxed);
		}
	}

	alignas(64) std::atomic<uint64_t> laps_{0};
	std::atomic<bool> stop_{false};
	Mapping memory_{pages * page_size()};
	std::thread thread_;
};

} // namespace bench
