// SPDX-License-Identifier: MIT
// Starts a case's workers, and times and counts their bursts.
#include "testbed/measure/crew.h"
#include "common/shootdowns.h"

#include <cmath>
#include <csignal>
#include <cstdio>
#include <sys/prctl.h>
#include <sys/wait.h>

namespace bench
{

namespace
{

constexpr size_t most_observed = 2048;
constexpr int64_t undisturbed_ns = 300000;

// The leader has finished with this crew.
struct Dismissed {
};

double or_nan(std::optional<uint64_t> count)
{
	return count ? double(*count) : NAN;
}

double revocations(const Pool &pool)
{
	if (!pool)
		return NAN;
	xpfo_pool_stats stats = {.size = sizeof stats};
	check(xpfo_pool_get_stats(pool.get(), &stats), "xpfo_pool_get_stats");
	return double(stats.revocations);
}

} // namespace

// What workers share. It starts as zeros.
struct Crew::Board {
	std::atomic<unsigned> arrived, meetings;
	std::atomic<bool> dismissed, blamed, failed;
	size_t operations;
	bool unavailable; // this and why are written by whoever set blamed, and read once failed is set
	char why[256];
};

// One worker's last burst.
struct alignas(64) Crew::Lane {
	int64_t begin, end;
	double cycles, revocations;
};

struct Crew::Member {
	Member(Crew &crew, size_t seat)
	    : slot(seat), pinned(seat),
	      worker(crew.case_.hire({crew.case_.key, crew.pool_, seat, crew.case_.operations}))
	{
	}

	size_t slot;
	Pinned pinned;
	CycleCounter cycles;
	std::unique_ptr<Worker> worker;
};

Crew::Crew(const Case &what)
    : case_(what), board_(sizeof(Board), MAP_SHARED), lanes_(what.key.workers * sizeof(Lane), MAP_SHARED),
      observed_(what.key.workers * what.operations * sizeof(double), MAP_SHARED | MAP_POPULATE)
{
	if (case_.key.busy && cpus().size() <= case_.key.workers)
		throw Unavailable("no CPU is left for the busy thread");
	try {
		start();
		lead(case_.operations / 8);
		tally_ = {};
	} catch (...) {
		stop();
		throw;
	}
}

Crew::~Crew()
{
	stop();
}

Pool Crew::make_pool() const
{
	try {
		return case_.pool ? bench::make_pool(*case_.pool) : nullptr;
	} catch (const std::system_error &error) {
		if (error.code().value() == EOPNOTSUPP)
			throw Unavailable(xpfo_last_error());
		throw;
	}
}

// Forks come first, while this is the only thread. Pinning comes last, so that pools' threads do not inherit it.
void Crew::start()
{
	const Key &key = case_.key;
	const pid_t parent = getpid();
	for (size_t slot = 1; key.processes && slot < key.workers; slot++) {
		const pid_t child = check_sys(fork(), "fork");
		if (child == 0) {
			if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent)
				follow(slot);
			_exit(0);
		}
		children_.push_back(child);
	}
	pool_ = make_pool();
	for (size_t slot = 1; !key.processes && slot < key.workers; slot++)
		threads_.emplace_back([this, slot] { follow(slot); });
	if (key.busy && case_.horizon_ns == 0)
		bystander_ = std::make_unique<Bystander>(cpus().size() - 1);
	leader_ = std::make_unique<Member>(*this, 0);
}

void Crew::stop()
{
	board_.data<Board>()->dismissed = true;
	bystander_.reset();
	leader_.reset();
	for (std::thread &thread : threads_)
		thread.join();
	for (const pid_t child : children_)
		waitpid(child, nullptr, 0);
}

void Crew::follow(size_t slot) noexcept
{
	Board &board = *board_.data<Board>();
	try {
		if (case_.key.processes)
			pool_ = make_pool();
		Member member(*this, slot);
		for (;;) {
			meet(slot);
			take_part(member, board.operations);
		}
	} catch (const Dismissed &) {
		return;
	} catch (const std::exception &error) {
		if (board.blamed.exchange(true))
			return;
		board.unavailable = dynamic_cast<const Unavailable *>(&error);
		snprintf(board.why, sizeof board.why, "%s", error.what());
		board.failed = true;
	}
}

// A barrier at which nobody sleeps: a worker that has finished still takes the others' shootdowns.
void Crew::meet(size_t slot)
{
	Board &board = *board_.data<Board>();
	const unsigned meeting = board.meetings;
	if (++board.arrived == case_.key.workers) {
		board.arrived = 0;
		board.meetings++;
	}
	for (; board.meetings == meeting; sched_yield()) {
		if (board.dismissed)
			throw Dismissed();
		if (slot != 0)
			continue;
		siginfo_t dead{};
		for (size_t i = 0; i < children_.size() && !dead.si_pid; i++)
			check_sys(waitid(P_PID, children_[i], &dead, WEXITED | WNOHANG | WNOWAIT), "waitid");
		if (board.failed && board.unavailable)
			throw Unavailable(board.why);
		if (board.failed)
			throw std::runtime_error(board.why);
		if (dead.si_pid && !board.blamed)
			throw std::runtime_error("a worker process died");
	}
}

void Crew::open_window()
{
	if (bystander_) {
		const Bystander::Progress from = bystander_->progress();
		for (const int64_t until = now_ns() + undisturbed_ns; now_ns() < until;) {
		}
		tally_.undisturbed.add(from, bystander_->progress());
	}
	window_shootdowns_ = or_nan(shootdowns());
	if (bystander_)
		window_progress_ = bystander_->progress();
}

void Crew::close_window()
{
	if (bystander_)
		tally_.disturbed.add(window_progress_, bystander_->progress());
	tally_.shootdowns += or_nan(shootdowns()) - window_shootdowns_;
}

void Crew::take_part(Member &member, size_t operations)
{
	Lane &lane = lanes_.data<Lane>()[member.slot];
	const std::span observed(observed_.data<double>() + member.slot * operations, operations);
	const bool leads = member.slot == 0;
	const bool has_own_pool = leads || case_.key.processes;
	Worker &worker = *member.worker;

	worker.prepare(operations);
	meet(member.slot);
	const double revoked = has_own_pool ? revocations(pool_) : 0;
	if (leads)
		open_window();
	meet(member.slot);

	const double cycles = or_nan(member.cycles.read());
	int64_t last = lane.begin = now_ns();
	for (size_t index = 0; index < operations; index++) {
		for (size_t again = 0; again < case_.stride; again++)
			worker.operate(index);
		const int64_t now = now_ns();
		observed[index] = double(now - last) / double(case_.stride);
		last = now;
	}
	worker.finish();
	lane.end = now_ns();
	lane.cycles = or_nan(member.cycles.read()) - cycles;

	meet(member.slot);
	if (leads)
		close_window();
	lane.revocations = has_own_pool ? revocations(pool_) - revoked : 0;
	worker.observe(observed);
	meet(member.slot);
}

void Crew::lead(size_t operations)
{
	board_.data<Board>()->operations = operations;
	meet(0);
	take_part(*leader_, operations);
}

double Crew::pass()
{
	lead(case_.operations);
	int64_t begin = INT64_MAX, end = 0;
	for (const Lane &lane : std::span(lanes_.data<Lane>(), case_.key.workers)) {
		begin = std::min(begin, lane.begin);
		end = std::max(end, lane.end);
		tally_.cycles += lane.cycles;
		tally_.revocations += lane.revocations;
	}
	const double *observed = observed_.data<double>();
	if (tally_.observed.size() < most_observed)
		tally_.observed.insert(tally_.observed.end(), observed,
		                       observed + case_.key.workers * case_.operations);
	return double(std::max<int64_t>(end - begin, 1)) * 1e-9;
}

} // namespace bench
