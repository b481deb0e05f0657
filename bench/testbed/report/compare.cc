// SPDX-License-Identifier: MIT
// Judges whether one run is slower than another.
#include "testbed/report/compare.h"
#include "testbed/report/document.h"

#include <fmt/core.h>

namespace bench
{

namespace
{

constexpr double alpha = 0.05;

struct Pair {
	std::string name;
	const Result &a, &b;
};

std::vector<Pair> pair_up(const Run &a, const Run &b)
{
	std::map<std::string, const Result *> others;
	for (const Result &result : b.results)
		others[result.key.name()] = &result;
	std::vector<Pair> pairs;
	for (const Result &result : a.results) {
		const auto other = others.find(result.key.name());
		if (other != others.end() && result.measured() &&
		    (other->second->measured() || !other->second->error.empty()))
			pairs.push_back({other->first, result, *other->second});
	}
	return pairs;
}

Section differences(const Run &a, const Run &b)
{
	std::map<std::string, Row> facts;
	for (const size_t side : {0, 1}) {
		const Run &run = side ? b : a;
		for (const Facts &some : {run.machine, run.settings})
			for (const auto &[name, text] : some)
				facts.try_emplace(name, Row{name, "", ""}).first->second[1 + side] = text;
	}
	Section section = {.title = "What differs", .alignment = "lll", .headings = {"", "A", "B"}};
	for (const auto &[name, row] : facts)
		if (row[1] != row[2])
			section.rows.push_back(row);
	return section;
}

// Among hundreds of cases some would always seem to have changed, so a change must pass Bonferroni's wider interval.
const char *verdict_on(const Pair &pair, size_t cases, double limit)
{
	if (!pair.b.measured())
		return "FAILED";
	const Estimate wide = unpaired_ratio(pair.b.ns, pair.a.ns, alpha / double(cases));
	if (wide.low > limit)
		return "SLOWER";
	if (wide.high < 1 / limit)
		return "faster";
	return unpaired_ratio(pair.b.ns, pair.a.ns, alpha).high <= limit ? "no slower" : "unsure";
}

} // namespace

Exit compare(const Run &a, const Run &b, unsigned threshold_percent)
{
	const std::vector<Pair> pairs = pair_up(a, b);
	Section times = {
		.title = "Time per operation",
		.note = fmt::format(
			"A case is slower if it takes more than {}% longer, with 95% confidence for all cases together.",
			threshold_percent),
		.alignment = "lrrrrrrl",
		.headings = {"", "A", "B", "B / A", "95% interval", "Shootdowns, A", "B", ""},
	};
	Section exposures = {.title = "Exposure, p99", .alignment = "lrr", .headings = {"", "A", "B"}};
	std::map<std::string, unsigned> count;
	for (const Pair &pair : pairs) {
		const auto &[name, before, after] = pair;
		if (before.horizon_ns > 0 && after.measured()) {
			exposures.rows.push_back(
				{name, show_exposure(before, before.p99_ns), show_exposure(after, after.p99_ns)});
			continue;
		}
		const Estimate ratio = unpaired_ratio(after.ns, before.ns, alpha);
		const char *verdict = verdict_on(pair, pairs.size(), 1 + threshold_percent / 100.0);
		count[verdict]++;
		times.rows.push_back({name, show_time(median(before.ns)), show_time(median(after.ns)),
		                      show_ratio(ratio.value), show_interval(ratio),
		                      show_number(mean(before.shootdowns)), show_number(mean(after.shootdowns)),
		                      verdict});
	}

	fmt::print("{}", to_text({differences(a, b), exposures, times}));
	fmt::print("{} slower, {} failed, {} unsure, {} no slower, {} faster; {} of A's cases not compared\n",
	           count["SLOWER"], count["FAILED"], count["unsure"], count["no slower"], count["faster"],
	           a.results.size() - pairs.size());
	if (count["SLOWER"] || count["FAILED"])
		return EXIT_BAD;
	return count["no slower"] + count["faster"] > count["unsure"] ? EXIT_GOOD : EXIT_SKIP;
}

} // namespace bench
