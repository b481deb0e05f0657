// SPDX-License-Identifier: MIT
// Threads beside the one that takes turns.
#pragma once

#include "common/cpus.h"
#include "turns.h"

#include <functional>
#include <latch>
#include <memory>

namespace peers
{

// The index in bench::cpus() of a CPU that takes no turns. Skips the row if there is none.
inline size_t second_cpu()
{
	if (bench::cpus().size() < 2)
		skip("it needs two CPUs");
	return 1;
}

inline std::unique_ptr<bench::BusyThread> busy_thread_if(bool wanted)
{
	return wanted ? std::make_unique<bench::BusyThread>(second_cpu()) : nullptr;
}

// Runs work(index) on count new threads, spread over the CPUs, and waits for them. A failure ends the process.
inline void run_threads(size_t count, const std::function<void(size_t)> &work)
{
	std::latch ready(static_cast<ptrdiff_t>(count));
	std::vector<std::jthread> threads(count);
	for (size_t index = 0; index < count; index++)
		threads[index] = std::jthread([&, index] {
			const bench::Pinned pinned(index);
			ready.arrive_and_wait();
			work(index);
		});
}

} // namespace peers
