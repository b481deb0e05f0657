// SPDX-License-Identifier: MIT
// Keeps threads waiting for their one job.
#include "elders.h"

#include "process.h"

#include <future>
#include <mutex>
#include <pthread.h>
#include <vector>

namespace
{

struct Elder {
	std::promise<std::function<void()>> job;
	std::thread thread;
};

struct Elders {
	const pid_t process = getpid(); // a child of fork has none of them
	std::mutex lock;
	std::vector<Elder> waiting;
};

// It is never destroyed, because some of its threads are still waiting at exit.
Elders *elders;

// Sets the stack size of new threads, and returns the old one.
size_t exchange_stack_size(size_t size)
{
	pthread_attr_t attributes;
	size_t before = 0;
	pthread_getattr_default_np(&attributes);
	pthread_attr_getstacksize(&attributes, &before);
	pthread_attr_setstacksize(&attributes, size);
	pthread_setattr_default_np(&attributes);
	pthread_attr_destroy(&attributes);
	return before;
}

} // namespace

void start_elders(size_t count)
{
	// Stacks of the usual size would swamp the tests of core dumps and of address space.
	const size_t usual = exchange_stack_size(256 * KiB);
	elders = new Elders;
	elders->waiting.resize(count);
	for (Elder &elder : elders->waiting)
		elder.thread = std::thread([job = elder.job.get_future()]() mutable { job.get()(); });
	exchange_stack_size(usual);
}

std::thread on_oldest_thread(std::function<void()> body)
{
	if (elders && elders->process == getpid()) {
		const std::lock_guard guard(elders->lock);
		if (!elders->waiting.empty()) {
			Elder elder = std::move(elders->waiting.back());
			elders->waiting.pop_back();
			elder.job.set_value(std::move(body));
			return std::move(elder.thread);
		}
	}
	return std::thread(std::move(body));
}
