// SPDX-License-Identifier: MIT
// Rows for guarded calls: their price, waiting outside, and recovering from a crash.
#include "tenants.h"
#include "threads.h"

#include <thread>
#include <xpfo/fault.h>

namespace peers
{
namespace
{

struct Guarding {
	size_t bytes;
	bool busy = false; // another thread of the process is running
	size_t pool_cap = 0;
};

// With no options, it enters and leaves.
void guarded_visits(Guarding how, const xpfo_call_opts *opts)
{
	xpfo_pool_opts pool{};
	pool.max_bytes = how.pool_cap;
	const Tenants set(std::vector<size_t>(16, how.bytes), pool);
	const auto round = [&] {
		for (size_t index = 0; index < set.count(); index++)
			if (opts)
				bench::check(xpfo_call_with(set.handle(index), opts, touch, set.memory(index), nullptr),
				             "xpfo_call_with");
			else
				visit(set, index);
	};
	set.warm_up(round);
	[[maybe_unused]] const auto busy = busy_thread_if(how.busy);
	time_turns(round, 10ms, static_cast<double>(set.count()));
}

void await_backend(void * /*unused*/)
{
	std::this_thread::sleep_for(5ms);
}

void request_with_a_wait(void *memory)
{
	touch(memory);
	bench::check(xpfo_outside(await_backend, nullptr, 0), "xpfo_outside");
	touch(memory);
}

void waiting_threads(bool isolated)
{
	const Tenants set(std::vector<size_t>(32, page_size()));
	const int requests = full_or_smoke(20, 1);
	const auto serve = [&](size_t index) {
		char plain = 0;
		for (int i = 0; i < requests; i++)
			if (isolated)
				bench::check(
					xpfo_call(set.handle(index), request_with_a_wait, set.memory(index), nullptr),
					"xpfo_call");
			else
				request_with_a_wait(&plain);
	};
	take_turns([&]() -> Figures {
		const auto start = Clock::now();
		{
			std::vector<std::jthread> threads;
			threads.reserve(set.count());
			for (size_t index = 0; index < set.count(); index++)
				threads.emplace_back(serve, index);
		}
		const std::chrono::duration<double> spent = Clock::now() - start;
		return {{"requests", Unit::per_second, static_cast<double>(set.count() * requests) / spent.count()}};
	});
}

void serve_or_crash(void *target)
{
	touch(bench::check_ptr(xpfo_malloc(64), "xpfo_malloc"));
	touch(target);
}

void crash_in_a_tenant()
{
	const bench::Pool pool = bench::make_pool();
	bench::Tenant tenant = bench::make_tenant(pool);
	const xpfo_call_opts opts = {sizeof(opts), XPFO_CALL_CONTAIN_ALL, 0, 0};
	char reply = 0;
	time_turns([&] {
		expect(xpfo_call_with(tenant.get(), &opts, serve_or_crash, nullptr, nullptr) == -EFAULT,
		       "it did not crash");
		tenant = bench::make_tenant(pool);
		bench::check(xpfo_call_with(tenant.get(), &opts, serve_or_crash, &reply, nullptr), "xpfo_call_with");
	});
}

} // namespace

void add_guarded_rows(Rows &rows)
{
	static const xpfo_call_opts usual = {sizeof(usual), 0, 0, 0};
	static const xpfo_call_opts all = {sizeof(all), XPFO_CALL_CONTAIN_ALL, 1'000'000'000, 0};
	const auto add = [&](const std::string &name, const std::string &work, Guarding how, bool has_goal) {
		const auto entering = [=] { guarded_visits(how, nullptr); };
		rows.push_back({"guarded/" + name,
		                "a guarded call that writes a byte: " + work,
		                {{"libxpfo", [=] { guarded_visits(how, &usual); }},
		                 {"enter and leave", entering, has_goal ? Goal{Goal::at_most, 1.3, 1.1} : Goal{}}}});
		rows.push_back({"guarded/" + name + "/limited",
		                "the same with a time limit and `CONTAIN_ALL`",
		                {{"libxpfo", [=] { guarded_visits(how, &all); }},
		                 {"enter and leave", entering, has_goal ? Goal{Goal::at_most, 1.5, 1.1} : Goal{}}}});
	};
	add("page", "one-page tenant", {page_size()}, true);
	add("1MiB", "1 MiB tenant", {MiB}, true);
	add("busy", "1 MiB tenant, beside a busy thread", {.bytes = MiB, .busy = true}, false);
	add("capped", "one-page tenant, in a pool with a cap", {.bytes = page_size(), .pool_cap = GiB}, false);
	rows.push_back({"guarded/waiting",
	                "32 threads in 32 tenants, each request waiting 5 ms outside",
	                {{"libxpfo", [] { waiting_threads(true); }},
	                 {"no isolation", [] { waiting_threads(false); }, {Goal::at_least, 0.9, 0.99}}},
	                9});
	rows.push_back({"guarded/crash",
	                "a crash, and the next request served by a fresh tenant",
	                {{"libxpfo", crash_in_a_tenant},
	                 {"a minimal program's worker that crashes and is forked again",
	                  [] { minimal_lives(1, false, true); },
	                  {Goal::faster, 3, 8}}}});
}

} // namespace peers
