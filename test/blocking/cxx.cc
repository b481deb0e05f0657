// SPDX-License-Identifier: MIT
// The waits of the C++ library, in a program that links xpfo-blocking. Each would hang if it stayed inside.
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <unistd.h>
#include <xpfo/fault.h>
#include <xpfo/hooks.h>

namespace
{

xpfo_tenant *alice, *bob;

void expect(bool holds, const char *what)
{
	if (holds)
		return;
	std::fprintf(stderr, "expected %s\n", what);
	std::_Exit(1);
}

template <class Fn> void call(xpfo_tenant *tenant, Fn fn)
{
	expect(!xpfo_call(tenant, [](void *arg) { (*static_cast<Fn *>(arg))(); }, &fn, nullptr), "a call that returns");
}

// With xpfo-malloc, it would otherwise start inside the tenant.
template <class Fn> std::thread start_outside(Fn fn)
{
	xpfo_host_scope_begin();

	std::thread thread(fn);

	xpfo_host_scope_end();
	return thread;
}

bool has_stepped_out(xpfo_tenant *tenant)
{
	xpfo_tenant_stats stats{};

	stats.size = sizeof(stats);
	expect(!xpfo_tenant_get_stats(tenant, &stats), "statistics");
	return stats.outside;
}

void sleep_until_out_of(xpfo_tenant *tenant)
{
	while (!has_stepped_out(tenant))
		std::this_thread::sleep_for(std::chrono::microseconds(100));
}

// The locks are on the call's stack, and the other thread has to get through bob first.
void wait_and_join()
{
	std::mutex mutex;
	std::condition_variable changed;
	bool ready = false;
	std::unique_lock lock(mutex);

	expect(!changed.wait_for(lock, std::chrono::milliseconds(1), [&] { return ready; }), "a timeout");

	// Its captures are in host memory, and it follows them only once it is inside.
	std::thread other = start_outside([&mutex, &changed, &ready] {
		call(bob, [] {});
		call(alice, [&] {
			std::lock_guard held(mutex);

			ready = true;
			changed.notify_one();
		});
		call(bob, [] {});
	});

	changed.wait(lock, [&] { return ready; });
	lock.unlock();
	other.join();
}

// Whoever runs this in alice stays until a thread in bob has had to wait for it.
int wait_for_follower(std::thread &follower, void (*again)(std::thread &))
{
	follower = start_outside([&follower, again] { call(bob, [&] { again(follower); }); });
	sleep_until_out_of(bob);
	return 1;
}

void use_static(std::thread &follower)
{
	static int value = wait_for_follower(follower, use_static);

	expect(value == 1, "a static that is initialised");
}

void use_mutex(std::thread &follower)
{
	static std::mutex mutex;
	std::lock_guard held(mutex);

	if (xpfo_current() == alice)
		wait_for_follower(follower, use_mutex);
}

} // namespace

int main()
{
	xpfo_pool *pool = nullptr;

	alarm(60);
	expect(!xpfo_pool_create(nullptr, &pool) && !xpfo_tenant_create(pool, nullptr, &alice) &&
	               !xpfo_tenant_create(pool, nullptr, &bob),
	       "two tenants");
	call(alice, wait_and_join);
	for (auto use : {use_static, use_mutex}) {
		std::thread follower;

		call(alice, [&] { use(follower); });
		follower.join();
	}
	return xpfo_pool_destroy(pool) != 0;
}
