// SPDX-License-Identifier: MIT
// Rows for one thread that visits warm tenants in turn.
#include "common/cpus.h"
#include "tenants.h"
#include "threads.h"

#include <csignal>
#include <linux/futex.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace peers
{
namespace
{

using bench::check_sys;

struct Visits {
	size_t bytes;
	size_t tenants = 16;
	bool every_page = false; // write to each page, not only the first
	bool busy = false;       // another thread of the process is running
};

template <typename Set> void visit_in_turn(Visits visits)
{
	const size_t bytes = full_or_smoke(visits.bytes, std::min(visits.bytes, 256 * KiB));
	need_memory(bytes * visits.tenants * 5 / 4);
	const Set set(std::vector<size_t>(visits.tenants, bytes));
	const auto round = [&] {
		for (size_t index = 0; index < set.count(); index++) {
			set.open(index);
			visits.every_page ? touch_pages(set.memory(index), bytes) : touch(set.memory(index));
			set.close(index);
		}
	};
	set.warm_up(round);
	[[maybe_unused]] const auto busy = busy_thread_if(visits.busy);
	time_turns(round, 10ms, static_cast<double>(set.count()));
}

template <typename Set> std::function<void()> on(Visits visits)
{
	return [=] { visit_in_turn<Set>(visits); };
}

// Whose move it is, in memory that two processes share.
class Baton
{
public:
	void pass_to(int player)
	{
		holder_.store(player);
		check_sys(syscall(SYS_futex, &holder_, FUTEX_WAKE, 1, nullptr, nullptr, 0), "futex");
	}

	void await(int player)
	{
		while (holder_.load() != player)
			if (syscall(SYS_futex, &holder_, FUTEX_WAIT, !player, nullptr, nullptr, 0) < 0 &&
			    errno != EAGAIN)
				bench::fail(errno, "futex");
	}

private:
	std::atomic<int> holder_{0};
};

// The least that a process per tenant costs: one partner, not sixteen, and it touches nothing.
void futex_round_trip()
{
	Baton &baton = *new (map_shared(sizeof(Baton))) Baton;
	const bench::Pinned both(0);
	if (check_sys(fork(), "fork") == 0) {
		check_sys(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
		for (;;) {
			baton.await(1);
			baton.pass_to(0);
		}
	}
	time_turns([&] {
		baton.pass_to(1);
		baton.await(0);
	});
}

} // namespace

void add_switch_rows(Rows &rows)
{
	const char *const sodium = "libsodium open and close", *const plain = "a plain `mprotect` switch";
	const Visits page = {page_size()}, small = {MiB}, large = {16 * MiB};

	rows.push_back({"switch/size/page",
	                "enter, write a byte, leave: one-page tenant",
	                {{"libxpfo", on<Tenants>(page)},
	                 {"two bare `mprotect` calls", on<PlainMappings>(page), {Goal::at_most, 1.15, 1.05}}}});
	rows.push_back({"switch/size/1MiB",
	                "1 MiB tenant",
	                {{"libxpfo", on<Tenants>(small)},
	                 {sodium, on<SodiumRegions>(small), {Goal::faster, 10, 25}},
	                 {"a futex round trip to a process on the same CPU", futex_round_trip, {Goal::faster, 2, 3}},
	                 {plain, on<PlainMappings>(small)}}});
	rows.push_back({"switch/size/16MiB",
	                "16 MiB tenant",
	                {{"libxpfo", on<Tenants>(large)}, {sodium, on<SodiumRegions>(large), {Goal::faster, 100, 250}}},
	                11});

	const auto add = [&](const char *name, const char *work, Visits visits) {
		rows.push_back(
			{name, work, {{"libxpfo", on<Tenants>(visits)}, {plain, on<PlainMappings>(visits)}}, 11});
	};
	add("switch/size/1GiB", "one tenant of 1 GiB", {.bytes = GiB, .tenants = 1});
	add("switch/touch/1MiB", "writing to every page: 1 MiB tenant", {.bytes = MiB, .every_page = true});
	add("switch/touch/16MiB", "writing to every page: 16 MiB tenant", {.bytes = 16 * MiB, .every_page = true});
	add("switch/busy/page", "with a busy second thread: one-page tenant", {.bytes = page_size(), .busy = true});
	add("switch/busy/1MiB", "with a busy second thread: 1 MiB tenant", {.bytes = MiB, .busy = true});
	add("switch/busy/16MiB", "with a busy second thread: 16 MiB tenant", {.bytes = 16 * MiB, .busy = true});
}

} // namespace peers
