// SPDX-License-Identifier: MIT
// The C++ header.
#include "support/harness.h"

#include <atomic>
#include <mutex>
#include <optional>
#include <pthread.h>
#include <thread>
#include <xpfo/xpfo.hpp>

namespace
{

using namespace std::chrono_literals;

static_assert(!std::is_copy_constructible_v<xpfo::pool> && std::is_nothrow_move_assignable_v<xpfo::pool>);
static_assert(!std::is_copy_constructible_v<xpfo::tenant> && std::is_nothrow_move_assignable_v<xpfo::tenant>);

int error_of(const std::function<void()> &call)
{
	try {
		call();
	} catch (const std::system_error &error) {
		return error.code().value();
	}
	return 0;
}

TEST(Cxx, HandlesOwnAndMove)
{
	const xpfo::pool pool(lane_opts());
	{
		xpfo::tenant first(pool, "first", MiB), second(pool);
		EXPECT_EQ(pool.stats().tenants, 2U);
		second = std::move(first);
		EXPECT_EQ(pool.stats().tenants, 1U);
		EXPECT_STREQ(second.name(), "first");
		EXPECT_EQ(second.stats().max_bytes, MiB);
	}
	EXPECT_EQ(pool.stats().tenants, 0U);
}

TEST(Cxx, APoolMayGoBeforeItsTenants)
{
	std::optional<xpfo::pool> pool(lane_opts());
	const xpfo::tenant tenant(*pool);
	xpfo::memory_resource heap(tenant);
	void *block = alloc_block(tenant, 8);

	pool.reset();
	EXPECT_EQ(error_of([&] { const xpfo::scoped_enter inside(tenant); }), ESTALE);
	heap.deallocate(block, 8);
}

TEST(Cxx, ErrorsCarryTheLibrarysSentence)
{
	const xpfo::pool pool(lane_opts());
	try {
		const xpfo::tenant tenant(pool, std::string(XPFO_NAME_MAX + 1, 'n').c_str());
		FAIL();
	} catch (const std::system_error &error) {
		EXPECT_EQ(error.code(), std::errc::invalid_argument);
		EXPECT_THAT(error.what(), testing::HasSubstr("name"));
	}
}

TEST(Cxx, ScopesUnwind)
{
	const xpfo::pool pool(lane_opts());
	const xpfo::tenant tenant(pool);
	char *block = alloc_block(tenant, 1);

	const auto enter_twice = [&] {
		const xpfo::scoped_enter inside(tenant);
		const xpfo::host_scope scope;
		EXPECT_EQ(error_of([&] { const xpfo::scoped_enter again(tenant); }), EALREADY);
		EXPECT_EQ(access_to(block), Access::read_write) << "a scope that failed must not leave";
		xpfo::check(-EIO);
	};
	EXPECT_EQ(error_of(enter_twice), EIO);
	EXPECT_EQ(access_to(block), Access::none);

	const xpfo::scoped_enter inside(tenant, -1s);
	EXPECT_EQ(xpfo_owner(xpfo_hook_malloc(1)), tenant.get());
}

TEST(Cxx, ADestructorWaitsForThreadsInside)
{
	const xpfo::pool pool(lane_opts());
	std::optional<xpfo::tenant> tenant(pool);
	xpfo_tenant *handle = *tenant;
	std::atomic<bool> entered = false;

	std::thread worker([&] {
		const xpfo::scoped_enter inside(handle, 20s);
		entered = true;
		EXPECT_TRUE(eventually([&] { return stats_of(handle).retired; }));
	});
	EXPECT_TRUE(eventually([&] { return entered.load(); }));
	tenant.reset();
	EXPECT_EQ(pool.stats().tenants, 0U);
	worker.join();
}

TEST(Cxx, DestroyingFromInsideTerminates)
{
	std::optional<xpfo::pool> pool(lane_opts());
	std::optional<xpfo::tenant> tenant(*pool);
	const xpfo::scoped_enter inside(*tenant);
	EXPECT_DEATH(tenant.reset(), "terminat");
	EXPECT_DEATH(pool.reset(), "terminat");
}

TEST(Cxx, TheResourceServesOneTenant)
{
	const xpfo::pool pool(lane_opts());
	const xpfo::tenant alice(pool, "alice", MiB), bob(pool, "bob");
	xpfo::memory_resource heap(alice), other(bob);
	EXPECT_FALSE(heap == other);
	{
		std::pmr::vector<int> numbers(&heap);
		{
			const xpfo::scoped_enter inside(alice);
			numbers.assign(1000, 7);
			EXPECT_EQ(xpfo_owner(numbers.data()), alice.get());
			EXPECT_THROW(numbers.resize(MiB), std::bad_alloc);

			void *aligned = heap.allocate(1, 8192);
			EXPECT_EQ(reinterpret_cast<uintptr_t>(aligned) % 8192, 0U);
			heap.deallocate(aligned, 1, 8192);
		}
		const xpfo::scoped_enter elsewhere(bob);
		EXPECT_EQ(error_of([&] { numbers.reserve(2000); }), EPERM);
	}
	EXPECT_EQ(alice.stats().heap_bytes + bob.stats().heap_bytes, 0U);
}

class CxxCall : public testing::Test
{
protected:
	template <typename Callable> xpfo_fault fault_of(Callable callable, xpfo_call_opts opts = {})
	{
		try {
			xpfo::call(bob, callable, opts);
		} catch (const xpfo::fault &fault) {
			EXPECT_EQ(fault.code(), std::errc::bad_address);
			EXPECT_THAT(fault.what(), testing::HasSubstr(fault.details().message));
			return fault.details();
		}
		return {};
	}

	void write_to_alice() const { *static_cast<volatile char *>(secret) = 1; }

	static int seven() { return 7; }

	xpfo::pool pool{lane_opts()};
	xpfo::tenant alice{pool, "alice"}, bob{pool, "bob"};
	char *secret = alloc_block(alice, 1);
};

TEST_F(CxxCall, ReturnsAnyKindOfResult)
{
	int number = 0;

	xpfo::call(bob, [&] { number = 1; });
	EXPECT_EQ(number, 1);
	EXPECT_EQ(xpfo::call(bob, seven), 7);
	EXPECT_EQ(xpfo::call(bob, xpfo_current), bob.get());
	EXPECT_EQ(&xpfo::call(bob, [&]() -> int & { return number; }), &number);
	int &&moved = xpfo::call(bob, [&]() -> int && { return static_cast<int &&>(number); });
	EXPECT_EQ(&moved, &number);
	EXPECT_EQ(*xpfo::call(bob, [owned = std::make_unique<int>(3)]() mutable { return std::move(owned); }), 3);
	EXPECT_EQ(xpfo_current(), nullptr);
}

TEST_F(CxxCall, RunsTheCallersOwnCallableOnTheTenantsStack)
{
	auto count = [calls = 0]() mutable { return ++calls; };

	xpfo::call(bob, count);
	EXPECT_EQ(count(), 2);
	EXPECT_EQ(xpfo::call(bob, [] { return xpfo_owner(__builtin_frame_address(0)); }), bob.get());
}

TEST_F(CxxCall, AnExceptionReachesTheCallerAndTheTenantLivesOn)
{
	const auto held = std::make_shared<int>();
	const auto thrower = [&] {
		const std::vector<std::shared_ptr<int>> copies(2, held);
		throw std::range_error("too far");
	};

	EXPECT_THAT([&] { xpfo::call(bob, thrower); }, testing::ThrowsMessage<std::range_error>("too far"));
	EXPECT_THROW(xpfo::call(bob, [&] { xpfo::call(bob, thrower); }), std::range_error);
	EXPECT_EQ(held.use_count(), 1);
	EXPECT_EQ(xpfo_current(), nullptr);
	EXPECT_EQ(xpfo::call(bob, seven), 7);
}

TEST_F(CxxCall, AnExceptionCanBeCaughtWithinTheCall)
{
	EXPECT_EQ(xpfo::call(bob, [] { return error_of([] { xpfo::check(-EIO); }); }), EIO);
	EXPECT_FALSE(bob.stats().retired);
}

TEST_F(CxxCall, AnAbandonedCallThrowsItsFault)
{
	const xpfo_fault fault = fault_of([&] { write_to_alice(); });

	EXPECT_EQ(fault.kind, XPFO_FAULT_WRITE);
	EXPECT_EQ(fault.addr, secret);
	EXPECT_EQ(fault.owner, alice.get());
	EXPECT_EQ(error_of([&] { xpfo::call(bob, seven); }), ECANCELED);
}

TEST_F(CxxCall, OptionsApply)
{
	SKIP_UNLESS(!under_tsan, "ThreadSanitizer delivers signals when it chooses");
	const std::atomic<bool> done = false;
	const auto spin = [&] {
		while (!done)
			continue;
	};
	xpfo_call_opts opts{};

	opts.flags = ~0U;
	EXPECT_EQ(error_of([&] { xpfo::call(bob, seven, opts); }), EINVAL);
	opts.flags = 0;
	opts.cpu_ns = 1000000;
	EXPECT_EQ(fault_of(spin, opts).kind, XPFO_FAULT_TIMEOUT);
}

TEST_F(CxxCall, AnExceptionMayLeaveLibcAfterTheTimeIsUp)
{
	SKIP_UNLESS(!under_sanitizer, "sanitizers have their own pthread_once");
	std::once_flag once;
	xpfo_call_opts opts{};
	opts.cpu_ns = 1000000;
	const auto throw_late = [] {
		for (const clock_t end = clock() + CLOCKS_PER_SEC / 20; clock() < end;) {
		}
		throw std::range_error("late");
	};
	EXPECT_EQ(fault_of([&] { std::call_once(once, throw_late); }, opts).kind, XPFO_FAULT_TIMEOUT);
	std::call_once(once, [] {}); // it would hang if the flag were still taken
}

extern "C" void __register_frame(void *table); // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

TEST_F(CxxCall, TimeLimitSurvivesTheUnwindersLock)
{
	SKIP_UNLESS(!under_sanitizer, "sanitizers delay signals, or count the abandoned exceptions as leaks");
	IN_OWN_PROCESS();
	// One CIE and no code: enough for libgcc to take its lock from now on, as it does for a JIT.
	alignas(8) static uint32_t table[] = {12, 0, 0x78010001, 0x10, 0};
	__register_frame(table);
	alarm(20);
	xpfo_call_opts opts{};
	opts.cpu_ns = 1;
	const auto keep_throwing = [] {
		for (volatile bool forever = true; forever;)
			try {
				throw std::range_error("again");
			} catch (const std::range_error &) { // NOLINT(bugprone-empty-catch)
			}
	};
	for (int i = 0; i < 30; i++) {
		bob = xpfo::tenant(pool);
		EXPECT_EQ(fault_of(keep_throwing, opts).kind, XPFO_FAULT_TIMEOUT);
	}
}

TEST_F(CxxCall, ACallThatIsAbandonedInAHandlerLeavesNoExceptionBehind)
{
	SKIP_UNLESS(!under_asan, "the abandoned handler's exception does leak");
	const auto fault_in_handler = [&] {
		try {
			throw std::range_error("bob's");
		} catch (const std::range_error &) {
			write_to_alice();
		}
	};

	EXPECT_EQ(fault_of(fault_in_handler).kind, XPFO_FAULT_WRITE);
	EXPECT_FALSE(std::current_exception());
}

TEST_F(CxxCall, CancellationUnwindsThroughACallAndThroughOutside)
{
	const auto cancel = [] {
		pthread_cancel(pthread_self());
		pthread_testcancel();
	};
	const auto held = std::make_shared<int>();

	for (const bool steps_out : {false, true}) {
		bool returned = false;
		std::thread([&] {
			xpfo::call(bob, [&] {
				const std::vector<std::shared_ptr<int>> copies(2, held);
				if (steps_out)
					xpfo::outside([cancel, held] { cancel(); });
				else
					cancel();
			});
			returned = true;
		}).join();
		EXPECT_FALSE(returned);
		EXPECT_EQ(held.use_count(), 1);
		EXPECT_EQ(bob.stats().threads, 0U);
	}
	EXPECT_EQ(xpfo::call(bob, seven), 7);
}

TEST_F(CxxCall, OutsideCarriesTheCallableAndItsResult)
{
	struct alignas(256) Wide {
		int number;
	};
	static int shared;

	xpfo::call(bob, [&] {
		EXPECT_EQ(xpfo::outside(xpfo_current), nullptr);
		EXPECT_EQ(xpfo::outside([other = alice.get()] { return xpfo::call(other, seven); }), 7);
		EXPECT_EQ(*xpfo::outside([owned = std::make_unique<int>(3)]() mutable { return std::move(owned); }), 3);
		EXPECT_EQ(&xpfo::outside([]() -> int & { return shared; }), &shared);
		EXPECT_EQ(xpfo::outside([wide = Wide{}] { return reinterpret_cast<uintptr_t>(&wide); }) % 256, 0U);
		xpfo::outside([] { errno = EIO; });
		EXPECT_EQ(errno, EIO);
		EXPECT_EQ(xpfo_current(), bob.get());
	});
	EXPECT_EQ(xpfo::outside(seven), 7) << "in no tenant";
}

TEST_F(CxxCall, OutsideRethrowsInsideTheTenant)
{
	const auto step_out = [] { xpfo::outside([] { xpfo::check(-EIO); }); };

	xpfo::call(bob, [&] {
		EXPECT_EQ(error_of(step_out), EIO);
		EXPECT_EQ(xpfo_current(), bob.get());
	});
	EXPECT_EQ(error_of([&] { xpfo::call(bob, step_out); }), EIO);
}

TEST_F(CxxCall, TheCallersStackIsClosedOutside)
{
	const xpfo_fault fault = fault_of([] {
		auto *frame = static_cast<volatile char *>(__builtin_frame_address(0));
		xpfo::outside([frame]() -> char { return *frame; });
	});

	EXPECT_EQ(fault.kind, XPFO_FAULT_READ);
	EXPECT_EQ(fault.owner, bob.get());
}

} // namespace
