// SPDX-License-Identifier: MIT
// Runs each case once per round through Google Benchmark, so that a machine's drift falls on all of them alike.
#include "testbed/measure/rounds.h"
#include "testbed/measure/crew.h"
#include "testbed/report/statistics.h"

#include <algorithm>
#include <benchmark/benchmark.h>
#include <cmath>
#include <fmt/core.h>
#include <random>

namespace bench
{

namespace
{

constexpr double longest_slice_s = 0.01; // per unit of weight; short, so that neighbours see the same machine

constexpr double grace_s = 4; // past the duration, for a round that was longer than expected

double seconds_since(int64_t start_ns)
{
	return double(now_ns() - start_ns) * 1e-9;
}

// One case through all rounds. A benchmark iteration is a pass of its crew.
class Trial : public benchmark::BenchmarkReporter
{
public:
	explicit Trial(const Case &what) : case_(what), result_{.key = what.key, .horizon_ns = what.horizon_ns} {}

	void repeat(double slice_s)
	{
		if (!result_.unavailable.empty() || !result_.error.empty())
			return;
		const double passes = pass_s_ > 0 ? std::max(1.0, slice_s * case_.weight / pass_s_) : 1;
		benchmark::ClearRegisteredBenchmarks();
		// NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): Google Benchmark owns what it registers
		benchmark::RegisterBenchmark("case", [this](benchmark::State &state) { measure(state); })
			->UseManualTime()
			->Iterations(std::lround(passes))
			->Repetitions(1);
		try {
			benchmark::RunSpecifiedBenchmarks(this, "case");
		} catch (const Unavailable &reason) {
			result_ = {.key = case_.key, .unavailable = reason.what()};
		} catch (const std::exception &error) {
			result_ = {.key = case_.key, .error = error.what()};
		}
	}

	Result result()
	{
		if (result_.measured()) {
			result_.observations = observed_.size();
			result_.p50_ns = quantile(observed_, 0.5);
			result_.p99_ns = quantile(observed_, 0.99);
			result_.max_ns = quantile(observed_, 1);
		} else if (result_.unavailable.empty() && result_.error.empty()) {
			result_.unavailable = "the time ran out; raise --duration, or choose fewer cases or CPUs";
		}
		return result_;
	}

	const Key &key() const { return case_.key; }

private:
	double operations() const { return double(case_.operations * case_.stride); }

	void measure(benchmark::State &state)
	{
		Crew crew(case_);
		const int64_t start = now_ns();
		while (state.KeepRunning())
			state.SetIterationTime(crew.pass());
		pass_s_ = seconds_since(start) / double(state.iterations());

		const Tally &tally = crew.tally();
		const auto per_operation = [&](double count) {
			return benchmark::Counter(count / operations() / case_.key.workers,
			                          benchmark::Counter::kAvgIterations);
		};
		state.counters["cycles"] = per_operation(tally.cycles);
		state.counters["shootdowns"] = per_operation(tally.shootdowns);
		state.counters["revocations"] = per_operation(tally.revocations);
		// A bystander that never got its CPU has no pace to compare with.
		const double pace = tally.undisturbed.laps > 0 ? tally.undisturbed.laps / tally.undisturbed.ns : NAN;
		state.counters["bystander"] = pace / (tally.disturbed.laps / tally.disturbed.ns);
		observed_.insert(observed_.end(), tally.observed.begin(), tally.observed.end());
	}

	bool ReportContext(const Context &) override { return true; }

	void ReportRuns(const std::vector<Run> &runs) override
	{
		for (const Run &run : runs) {
			result_.ns.push_back(run.real_accumulated_time * 1e9 / double(run.iterations) / operations());
			const auto keep = [&](const char *name, Series &series) {
				const double value = run.counters.at(name);
				if (std::isfinite(value) && value >= 0)
					series.push_back(value);
			};
			keep("cycles", result_.cycles);
			keep("shootdowns", result_.shootdowns);
			keep("revocations", result_.revocations);
			keep("bystander", result_.bystander);
		}
	}

	const Case &case_;
	Result result_;
	Series observed_;
	double pass_s_ = 0; // with its untimed parts
};

// Cases that differ only in their subject stay together, but change places: each leaves the kernel in another state.
std::vector<Trial *> shuffled(std::vector<Trial> &trials, unsigned round)
{
	std::vector<Trial *> order;
	std::minstd_rand random(round + 1);
	for (auto first = trials.begin(), end = first; first != trials.end(); first = end) {
		const Key &key = first->key();
		for (; end != trials.end() && end->key().variant == key.variant && end->key().shape() == key.shape();
		     ++end)
			order.push_back(&*end);
		std::shuffle(order.end() - (end - first), order.end(), random);
	}
	return order;
}

// One line that rewrites itself on a terminal, and one line per round in a log.
class Progress
{
public:
	explicit Progress(const Options &options) : options_(options) {}

	double elapsed() const { return seconds_since(start_); }

	void show(unsigned round, size_t done, size_t cases, const Key &key) const
	{
		const std::string line =
			fmt::format("[{:3.0f} s of at most {}] round {}", elapsed(), options_.duration_s, round + 1);
		if (terminal_)
			fmt::print(stderr, "\r{}, {:3}% {:.36}\033[K", line, done * 100 / cases, key.name());
		else if (done == 0)
			fmt::print(stderr, "{}, {} cases\n", line, cases);
	}

	void clear() const { fmt::print(stderr, "{}", terminal_ ? "\r\033[K" : ""); }

private:
	const Options &options_;
	const bool terminal_ = isatty(STDERR_FILENO);
	const int64_t start_ = now_ns();
};

} // namespace

std::vector<Result> run_rounds(const std::vector<Case> &cases, const Options &options)
{
	std::vector<Trial> trials(cases.begin(), cases.end());
	double weights = 0;
	for (const Case &each : cases)
		weights += each.weight;
	// Setting up takes about as long again as the slices.
	const double slice_s = std::min(longest_slice_s, options.duration_s / (2 * weights * options.repetitions));

	const Progress progress(options);
	double round_s = 0;
	for (unsigned round = 0; round < options.repetitions && progress.elapsed() + round_s <= options.duration_s;
	     round++) {
		const double began = progress.elapsed();
		const std::vector<Trial *> order = shuffled(trials, round);
		for (size_t done = 0; done < trials.size(); done++) {
			Trial &trial = *order[done];
			progress.show(round, done, trials.size(), trial.key());
			if (progress.elapsed() < options.duration_s + grace_s)
				trial.repeat(slice_s);
		}
		round_s = progress.elapsed() - began;
	}
	progress.clear();

	std::vector<Result> results;
	results.reserve(trials.size());
	for (Trial &trial : trials)
		results.push_back(trial.result());
	return results;
}

} // namespace bench
