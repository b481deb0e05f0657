// SPDX-License-Identifier: MIT
// Threads that start together.
#pragma once

#include "common/cpus.h"

#include <functional>
#include <latch>

namespace peers
{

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
