// SPDX-License-Identifier: MIT
// Streams of xpfo_give() hand-offs of pages just written, with the last drain on the clock.
#include "common/cpus.h"
#include "testbed/experiments/experiments.h"
#include "testbed/experiments/stream.h"

namespace bench
{

namespace
{

class Handoffs : public Worker
{
public:
	explicit Handoffs(const Seat &seat) : stream_(seat.pool, seat.key.pages, seat.key.variant == "interleaved") {}

	void prepare(size_t operations) override { stream_.refill(operations); }
	void operate(size_t) override { stream_.give(); }
	void finish() override { stream_.drain(); }

protected:
	Stream stream_;
};

class Requests : public Handoffs
{
public:
	using Handoffs::Handoffs;

	void operate(size_t) override { stream_.serve(); }
};

Case handoffs(const Key &key, size_t pages_per_burst = 1024)
{
	const size_t operations = pages_per_burst / key.pages / key.workers;
	return {.key = key,
	        .operations = std::max<size_t>(operations, key.pages == 1 ? 32 : 2),
	        .hire = hire<Handoffs>};
}

} // namespace

void add_handoffs(Plan &plan)
{
	for (const unsigned pages : plan.options.pages)
		plan.add_policies(
			handoffs({.experiment = "handoff", .variant = "adjacent", .pages = pages, .busy = true}));
	const unsigned pages = plan.options.pages.front();
	plan.add_policies(
		handoffs({.experiment = "handoff", .variant = "interleaved", .pages = pages, .busy = true}, 512));

	// From here on each worker has a tenant of its own, and is the others' busy thread.
	for (const Key &key : plan.sweep_workers({.experiment = "handoff", .variant = "parallel", .pages = pages}, 1))
		plan.add_policies(handoffs(key));

	const unsigned all = std::max<unsigned>(cpus().size(), 2);
	for (const auto &[variant, threshold] :
	     {std::pair("above_threshold", 2U), std::pair("below_threshold", all + 1)}) {
		Case crowd = handoffs({.experiment = "handoff", .variant = variant, .pages = 1, .workers = all});
		crowd.pool = xpfo_pool_opts{.broadcast_cpus = threshold};
		plan.add_policies(crowd);
	}

	Case requests = handoffs({.experiment = "requests", .variant = "adjacent", .pages = 1, .busy = true});
	requests.hire = hire<Requests>;
	plan.add_deadlines(requests);
}

} // namespace bench
