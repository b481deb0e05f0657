// SPDX-License-Identifier: MIT
// Time and cycles.
#pragma once

#include "common/check.h"

#include <cstdint>
#include <ctime>
#include <linux/perf_event.h>
#include <optional>
#include <sys/syscall.h>
#include <unistd.h>

namespace bench
{

inline int64_t now_ns()
{
	timespec time{};
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

// The calling thread's cycles. A counter that leaves out the kernel would miss nearly all of them, so it is not used.
class CycleCounter
{
public:
	CycleCounter()
	{
		perf_event_attr event{};
		event.type = PERF_TYPE_HARDWARE;
		event.size = sizeof event;
		event.config = PERF_COUNT_HW_CPU_CYCLES;
		event.pinned = 1;
		fd_ = int(syscall(SYS_perf_event_open, &event, 0, -1, -1, PERF_FLAG_FD_CLOEXEC));
		// A hypervisor may offer a counter that never counts.
		if (fd_ >= 0 && !read().value_or(0)) {
			close(fd_);
			fd_ = -1;
		}
	}
	CycleCounter(const CycleCounter &) = delete;
	CycleCounter &operator=(const CycleCounter &) = delete;
	~CycleCounter()
	{
		if (fd_ >= 0)
			close(fd_);
	}

	const char *name() const
	{
		if (fd_ >= 0)
			return "perf's cpu-cycles event, user and kernel";
		return read() ? "the time-stamp counter, which ticks at a fixed rate" : "unavailable";
	}

	std::optional<uint64_t> read() const
	{
		uint64_t count = 0;
		if (fd_ >= 0)
			return ::read(fd_, &count, sizeof count) == sizeof count ? std::optional(count) : std::nullopt;
#ifdef __x86_64__
		return __builtin_ia32_rdtsc();
#else
		return std::nullopt;
#endif
	}

private:
	int fd_;
};

} // namespace bench
