// SPDX-License-Identifier: MIT
// Exposure as another thread sees it: how long real loads still read a page in the host view after it was given.
#include "common/cpus.h"
#include "testbed/experiments/experiments.h"
#include "testbed/experiments/stream.h"
#include "testbed/measure/clocks.h"

#include <algorithm>
#include <csetjmp>
#include <csignal>

namespace bench
{

namespace
{

thread_local sigjmp_buf *escape;

void on_fault(int number)
{
	if (escape)
		siglongjmp(*escape, 1);
	signal(number, SIG_DFL); // not the probe's fault, so let it happen again
}

// When the last load began that still read the stamp: at least since, and at most until.
int64_t last_readable(const volatile char *page, int64_t since, int64_t until)
{
	sigjmp_buf landing;
	volatile int64_t seen = since;
	// NOLINTNEXTLINE(cert-err52-cpp): an exception cannot leave a signal handler
	if (sigsetjmp(landing, 1) == 0) {
		escape = &landing;
		while (seen < until) {
			const int64_t now = now_ns();
			if (*page != stamp)
				break;
			seen = std::min(now, until);
		}
	}
	escape = nullptr;
	return seen;
}

// A thread that watches one page at a time, from the last CPU.
class Probe
{
public:
	explicit Probe(int64_t horizon_ns) : horizon_ns_(horizon_ns)
	{
		struct sigaction action = {};
		action.sa_handler = on_fault;
		check_sys(sigaction(SIGSEGV, &action, &before_), "sigaction");
		thread_ = std::thread([this] { run(); });
		while (!running_)
			sched_yield();
	}

	~Probe()
	{
		running_ = false;
		thread_.join();
		sigaction(SIGSEGV, &before_, nullptr);
	}

	void watch(const char *page)
	{
		since_ = now_ns();
		page_ = page;
	}

	bool watching() const { return page_; }

	// Sleeps until the watch has ended.
	int64_t exposure_ns() const
	{
		while (const char *page = page_)
			page_.wait(page);
		return exposure_ns_;
	}

private:
	void run()
	{
		const Pinned pinned(cpus().size() - 1);
		for (running_ = true; running_;) {
			if (const char *page = page_) {
				exposure_ns_ = last_readable(page, since_, since_ + horizon_ns_) - since_;
				page_ = nullptr;
				page_.notify_one();
			}
		}
	}

	const int64_t horizon_ns_;
	int64_t since_ = 0, exposure_ns_ = 0; // handed over by the stores to page_
	std::atomic<const char *> page_{nullptr};
	std::atomic<bool> running_{false};
	struct sigaction before_ = {};
	std::thread thread_;
};

// Gives a page, then serves requests or sleeps until the probe has lost sight of it. Each watch starts just after a
// drain, so the page is the first in its queue: the one that waits longest.
class Exposures : public Worker
{
public:
	Exposures(const Seat &seat, int64_t horizon_ns)
	    : idle_(seat.key.variant == "idle"), watched_(seat.pool, 1), others_(seat.pool, 1), probe_(horizon_ns)
	{
	}

	void prepare(size_t operations) override
	{
		watched_.refill(operations);
		exposures_.resize(operations);
	}

	void operate(size_t index) override
	{
		if (!idle_ && others_.empty())
			others_.refill(requests);
		watched_.drain();
		probe_.watch(watched_.give());
		while (!idle_ && probe_.watching()) {
			if (others_.empty())
				others_.refill(requests);
			others_.serve();
		}
		exposures_[index] = double(probe_.exposure_ns());
	}

	void observe(std::span<double> ns) override { std::ranges::copy(exposures_, ns.begin()); }

private:
	static constexpr size_t requests = 1024;

	const bool idle_;
	Stream watched_, others_;
	Probe probe_; // last, so that it stops before its page goes
	Series exposures_;
};

} // namespace

void add_exposure(Plan &plan)
{
	const int64_t horizon_ns = plan.options.deadlines_us.back() * 2000LL + 20000000;
	const size_t first = plan.cases.size();
	for (const char *variant : {"busy", "idle"})
		plan.add_deadlines({
			.key = {.experiment = "exposure", .variant = variant, .pages = 1, .busy = true},
			.weight = 0, // one pass per round
			.horizon_ns = double(horizon_ns),
			.hire = [=](const Seat &seat) { return std::make_unique<Exposures>(seat, horizon_ns); },
		});

	// A watch may last until the deadline or the horizon, so long ones get fewer.
	for (Case &each : std::span(plan.cases).subspan(first)) {
		if (each.pool && xpfo_policy_exposure(each.pool->policy) != XPFO_EXPOSURE_UNBOUNDED)
			each.operations = std::clamp(200000 / std::max(each.key.deadline_us, 1U), 1U, 20U);
	}
}

} // namespace bench
