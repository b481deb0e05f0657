// SPDX-License-Identifier: MIT
// Rows that count system calls per switch. A count means something even on an emulated CPU.
#include "random.h"
#include "tenants.h"
#include "threads.h"

#include <cstring>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace peers
{
namespace
{

using bench::check_sys;

// Counts every system call of the thread that starts it and of that thread's later descendants, the pool's among them.
// A seccomp listener sees each call and lets it through, which needs no privilege but makes calls slower.
class SyscallCounter
{
public:
	enum Kind {
		mapping,
		futex,
		other,
		kinds
	};

	void start()
	{
		std::thread([this] { listen(); }).detach(); // first, or it would have to answer itself

		sock_filter notify = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
		const sock_fprog program = {1, &notify};
		check_sys(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
		const long listener =
			syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
		if (listener < 0)
			skip(std::string("no seccomp listener: ") + strerror(errno));
		listener_ = static_cast<int>(listener);

		getppid();
		expect(take(other) == 1, "the counter missed a system call");
	}

	// The calls of a kind since the last take.
	double take(Kind kind) { return static_cast<double>(counts_[kind].exchange(0)); }

private:
	static Kind kind_of(int number)
	{
		if (number == SYS_mprotect || number == SYS_pkey_mprotect || number == SYS_mmap ||
		    number == SYS_madvise)
			return mapping;
		return number == SYS_futex ? futex : other;
	}

	void listen()
	{
		while (listener_ < 0) // polled, since waking this thread would take a system call
			std::this_thread::sleep_for(1ms);
		for (;;) {
			seccomp_notif call{};
			if (!answered(ioctl(listener_, SECCOMP_IOCTL_NOTIF_RECV, &call)))
				continue;
			counts_[kind_of(call.data.nr)]++;
			seccomp_notif_resp reply = {call.id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE};
			answered(ioctl(listener_, SECCOMP_IOCTL_NOTIF_SEND, &reply));
		}
	}

	// The stop between turns interrupts both the listener and the call that it is answering.
	static bool answered(int result)
	{
		if (result < 0 && errno != EINTR && errno != ENOENT)
			bench::fail(errno, "ioctl");
		return result >= 0;
	}

	std::atomic<int> listener_{-1};
	std::atomic<size_t> counts_[kinds]{};
};

void count_syscalls(xpfo_isolation isolation)
{
	constexpr size_t threads = 16;
	static SyscallCounter counter;
	counter.start();

	xpfo_pool_opts opts{};
	opts.size = sizeof opts;
	opts.isolation = isolation;
	xpfo_pool *probe = nullptr;
	if (xpfo_pool_create(&opts, &probe) == -EOPNOTSUPP)
		skip(xpfo_last_error());
	bench::check(xpfo_pool_destroy(probe), "xpfo_pool_destroy");

	const Tenants set(std::vector<size_t>(full_or_smoke(1000, 50), page_size()), opts);
	const std::vector<uint32_t> ranks = draw_zipf(set.count(), full_or_smoke(4000, 160));
	const auto turn = [&]() -> Figures {
		for (const auto kind : {SyscallCounter::mapping, SyscallCounter::futex, SyscallCounter::other})
			counter.take(kind);
		run_threads(threads, [&](size_t thread) {
			for (size_t i = thread; i < ranks.size(); i += threads)
				visit(set, ranks[i]);
		});
		const auto each = [&](auto kind) { return counter.take(kind) / static_cast<double>(ranks.size()); };
		const double mapping = each(SyscallCounter::mapping), futex = each(SyscallCounter::futex);
		return {{"system calls", Unit::count, mapping + futex + each(SyscallCounter::other)},
		        {"of which change mappings", Unit::count, mapping},
		        {"of which wait or wake", Unit::count, futex}};
	};
	turn();
	take_turns(turn);
}

} // namespace

void add_syscall_rows(Rows &rows)
{
	const auto add = [&](const char *name, const std::string &how, xpfo_isolation isolation) {
		rows.push_back({name,
		                "system calls per switch " + how + ": 16 threads, 1,000 tenants, Zipf load",
		                {{"libxpfo", [=] { count_syscalls(isolation); }}},
		                1});
	};
	add("switch/syscalls/keys", "with keys", XPFO_ISOLATE_THREADS);
	add("switch/syscalls/gang", "without keys", XPFO_ISOLATE_TENANTS);
}

} // namespace peers
