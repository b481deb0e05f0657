// SPDX-License-Identifier: MIT
// Stands in for the C library's monotonic clocks and timed waits.
#include "clock.h"

#include <atomic>
#include <cerrno>
#include <list>
#include <mutex>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <utility>

namespace
{

constexpr uint64_t ns_per_second = 1'000'000'000;

std::atomic<uint64_t> shared_time = 1000 * ns_per_second;
thread_local uint64_t own_lead;

struct Sleeper {
	pthread_cond_t *wake;
	pthread_mutex_t *lock;
	uint64_t until;
};

std::mutex sleepers_lock; // taken after a sleeper's own lock
std::list<Sleeper> sleepers;

uint64_t current_time()
{
	return shared_time + own_lead;
}

std::list<Sleeper> copy_of_sleepers()
{
	const std::lock_guard guard(sleepers_lock);
	return sleepers;
}

} // namespace

extern "C" int clock_gettime(clockid_t clock, timespec *out) noexcept
{
	if (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE)
		return static_cast<int>(syscall(SYS_clock_gettime, clock, out));
	const uint64_t now = current_time();
	*out = {static_cast<time_t>(now / ns_per_second), static_cast<long>(now % ns_per_second)};
	return 0;
}

extern "C" int pthread_cond_clockwait(pthread_cond_t *wake, pthread_mutex_t *lock, clockid_t clock, const timespec *end)
{
	if (clock == CLOCK_REALTIME)
		return pthread_cond_timedwait(wake, lock, end);

	const uint64_t until = end->tv_sec * ns_per_second + end->tv_nsec;
	std::unique_lock guard(sleepers_lock);
	const auto entry = sleepers.insert(sleepers.end(), {wake, lock, until});
	guard.unlock();
	// The entry is made before the time is read, and advance_clock() does the reverse, so one sees the other.
	if (current_time() < until)
		pthread_cond_wait(wake, lock);
	guard.lock();
	sleepers.erase(entry);
	return current_time() < until ? 0 : ETIMEDOUT;
}

void advance_clock(uint64_t ns)
{
	shared_time += std::exchange(own_lead, 0) + ns;
	for (const Sleeper &sleeper : copy_of_sleepers()) {
		if (sleeper.until > shared_time)
			continue;
		// A sleeper holds its lock until it is waiting, so the wake-up cannot come too early.
		pthread_mutex_lock(sleeper.lock);
		pthread_cond_broadcast(sleeper.wake);
		pthread_mutex_unlock(sleeper.lock);
	}
}

void advance_own_clock(uint64_t ns)
{
	own_lead += ns;
}
