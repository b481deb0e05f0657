// SPDX-License-Identifier: MIT
// Crosses the experiments with the policies and the options.
#include "testbed/experiments/experiments.h"

namespace bench
{

static void add_policies(Plan &plan, const Case &base, const std::vector<unsigned> &deadlines_us)
{
	const auto add = [&](xpfo_policy policy, unsigned deadline_us) {
		xpfo_pool_opts opts = plan.pool_opts(policy);
		if (base.pool) {
			opts.isolation = base.pool->isolation;
			opts.broadcast_cpus = base.pool->broadcast_cpus;
		}
		Case &added = plan.cases.emplace_back(base);
		added.key.subject = xpfo_policy_name(policy);
		added.key.deadline_us = deadline_us;
		if (deadline_us && deadline_us != plan.options.deadline_us) {
			added.key.subject += "@" + std::to_string(deadline_us) + "us";
			opts.deadline_ns = deadline_us * 1000ULL;
		}
		added.pool = opts;
	};
	for (const xpfo_policy policy : plan.options.policies) {
		if (xpfo_policy_exposure(policy) != XPFO_EXPOSURE_DEADLINE)
			add(policy, 0);
		else
			for (const unsigned deadline_us : deadlines_us)
				add(policy, deadline_us);
	}
}

xpfo_pool_opts Plan::pool_opts(xpfo_policy policy) const
{
	return {
		.policy = policy,
		.deadline_ns = options.deadline_us * 1000ULL,
		.ceiling_bytes = size_t{options.ceiling_kib} << 10,
		.broadcast_cpus = options.broadcast_cpus,
		.disabled_features = options.disabled_features,
	};
}

void Plan::add_policies(const Case &base)
{
	bench::add_policies(*this, base, {options.deadline_us});
}

void Plan::add_deadlines(const Case &base)
{
	bench::add_policies(*this, base, options.deadlines_us);
}

std::vector<Key> Plan::sweep_workers(Key key, unsigned least) const
{
	std::vector<Key> keys;
	for (const unsigned workers : options.threads) {
		key.workers = workers;
		for (const bool processes : {false, true}) {
			key.processes = processes;
			if (workers >= (processes ? 2 : least))
				keys.push_back(key);
		}
	}
	return keys;
}

std::vector<Case> plan_cases(const Options &options)
{
	Plan plan{options};
	for (const auto add : {add_build, add_handoffs, add_exposure, add_protect, add_discard, add_primitives})
		add(plan);
	return std::move(plan.cases);
}

} // namespace bench
