// SPDX-License-Identifier: MIT
// Pinning, and the busy thread.
#include "common/cpus.h"
#include "common/check.h"

namespace bench
{

static cpu_set_t affinity()
{
	cpu_set_t set;
	check_sys(sched_getaffinity(0, sizeof set, &set), "sched_getaffinity");
	return set;
}

std::vector<int> &cpus()
{
	static std::vector<int> list = [] {
		const cpu_set_t set = affinity();
		std::vector<int> allowed;
		for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
			if (CPU_ISSET(cpu, &set))
				allowed.push_back(cpu);
		return allowed;
	}();
	return list;
}

Pinned::Pinned(size_t slot) : before_(affinity())
{
	const int cpu = cpus()[slot % cpus().size()];
	cpu_set_t set;
	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	check_sys(sched_setaffinity(0, sizeof set, &set), "sched_setaffinity");
}

Pinned::~Pinned()
{
	sched_setaffinity(0, sizeof before_, &before_);
}

BusyThread::BusyThread(size_t slot)
{
	thread_ = std::thread([this, slot] {
		const Pinned pinned(slot);
		spinning_ = true;
		spinning_.notify_one();
		// No pause instruction: a hypervisor takes it as a hint to run something else.
		while (spinning_.load(std::memory_order_relaxed)) {
		}
	});
	spinning_.wait(false);
}

BusyThread::~BusyThread()
{
	spinning_ = false;
	thread_.join();
}

} // namespace bench
