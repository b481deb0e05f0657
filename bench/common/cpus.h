// SPDX-License-Identifier: MIT
// Where threads run: pinning, and a busy thread that makes shootdowns real.
#pragma once

#include <atomic>
#include <sched.h>
#include <thread>
#include <vector>

namespace bench
{

// The CPUs that benchmarks use: those that the process was allowed at first, unless the program narrows the list.
std::vector<int> &cpus();

// Keeps this thread on cpus()[slot], wrapping around, for one scope. New threads inherit that, a pool's among them.
class Pinned
{
public:
	explicit Pinned(size_t slot);
	Pinned(const Pinned &) = delete;
	Pinned &operator=(const Pinned &) = delete;
	~Pinned();

private:
	cpu_set_t before_{};
};

// A thread that spins on cpus()[slot] for one scope, so that every flush must interrupt that CPU.
class BusyThread
{
public:
	explicit BusyThread(size_t slot = 1); // returns once it spins
	~BusyThread();

private:
	alignas(64) std::atomic<bool> spinning_{false};
	std::thread thread_;
};

} // namespace bench
