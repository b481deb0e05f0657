// SPDX-License-Identifier: MIT
// Chooses what each plot shows.
#include "testbed/report/plots.h"
#include "testbed/report/gnuplot.h"
#include "testbed/report/lookup.h"

#include <algorithm>
#include <fmt/core.h>
#include <functional>
#include <xpfo/xpfo.h>

namespace bench
{

namespace
{

using Results = std::vector<std::reference_wrapper<const Result>>;

Results measured(const Run &run, std::string_view experiment)
{
	Results found;
	for (const Result &result : run.results)
		if (result.key.experiment == experiment && result.measured())
			found.emplace_back(result);
	return found;
}

std::string policy_of(const Key &key)
{
	return key.subject.substr(0, key.subject.find('@'));
}

// A policy looks the same in every plot.
size_t style_of(const std::string &name, size_t otherwise)
{
	xpfo_policy policy{};
	return xpfo_policy_find(name.c_str(), &policy) == 0 ? size_t(policy) : otherwise;
}

Curve &curve_named(Panel &panel, const Curve &wanted)
{
	const auto found = std::ranges::find(panel.curves, wanted.name, &Curve::name);
	return found != panel.curves.end() ? *found : panel.curves.emplace_back(wanted);
}

Curve &policy_curve(Panel &panel, const Key &key, bool joined)
{
	const std::string name = policy_of(key);
	return curve_named(panel, {.name = name, .style = style_of(name, 5), .joined = joined});
}

std::string round_time(double ns)
{
	return ns >= 1e6   ? fmt::format("{:g} ms", ns / 1e6)
	       : ns >= 1e3 ? fmt::format("{:g} µs", ns / 1e3)
	                   : fmt::format("{:g} ns", ns);
}

Axis time_axis(const char *label)
{
	Axis axis = {.label = label, .log = true};
	for (int power = 0; power < 10; power++)
		axis.ticks[std::pow(10, power)] = round_time(std::pow(10, power));
	return axis;
}

// The place of a named row or column, which is added if it is new.
double category(Axis &axis, const std::string &name)
{
	for (const auto &[at, text] : axis.ticks)
		if (text == name)
			return at;
	const double at = double(axis.ticks.size());
	axis.ticks[at] = name;
	axis.from = -0.5;
	axis.to = at + 0.5;
	return at;
}

// The log scale has no place for "none" and "unbounded", so each gets one beyond the ends of what was seen.
Axis exposure_axis(const Run &run)
{
	double least = 1e5, most = 1e7;
	for (const Result &result : measured(run, "exposure")) {
		if (result.p99_ns > 0 && result.p99_ns < result.horizon_ns) {
			least = std::min(least, result.p99_ns * 2);
			most = std::max(most, result.p99_ns);
		}
	}
	Axis axis = time_axis("exposure in an idle process, p99");
	std::erase_if(axis.ticks, [&](const auto &tick) { return tick.first < least / 2 || tick.first > most; });
	axis.ticks[least / 12] = "none";
	axis.ticks[most * 10] = "unbounded";
	axis.from = least / 30;
	axis.to = most * 24;
	return axis;
}

Panel tradeoff(const Run &run, const char *title, const Which &load)
{
	Panel panel = {.title = title, .x = exposure_axis(run), .y = {.label = "time, over unsafe_none's"}};
	double highest = 1.1, lowest = 1, unexposed = 0;
	for (const Result &seen : measured(run, "exposure")) {
		if (seen.key.variant != "idle")
			continue;
		Point point = {seen.p99_ns, time_over(run, load.with(seen.key.subject))};
		if (seen.p99_ns == 0) // a little apart, since several may cost the same
			point.x = panel.x.ticks.begin()->first * std::pow(1.45, unexposed++ - 1);
		else if (seen.p99_ns >= seen.horizon_ns)
			point.x = panel.x.ticks.rbegin()->first;
		if (seen.key.deadline_us)
			point.label = round_time(seen.key.deadline_us * 1e3);
		highest = std::fmax(highest, std::fmax(point.y.value, point.y.high));
		lowest = std::fmin(lowest, std::fmin(point.y.value, point.y.low));
		policy_curve(panel, seen.key, seen.key.deadline_us).points.push_back(point);
	}
	panel.y.from = lowest - (highest - lowest) * 0.06;
	panel.y.to = highest + (highest - lowest) * 0.1;
	return panel;
}

// A group of bars for each name that group() gives.
Panel by_policy(const Results &results, const char *title, const Axis &y, double (*value)(const Result &),
                std::string (*group)(const Key &))
{
	Panel panel = {.title = title, .y = y, .legend = "below horizontal"};
	std::map<double, Results> groups;
	size_t widest = 1;
	for (const Result &result : results) {
		if (const std::string name = group(result.key); !name.empty()) {
			Results &members = groups[category(panel.x, name)];
			members.emplace_back(result);
			widest = std::max(widest, members.size());
		}
	}
	const double step = 0.8 / double(widest);
	panel.bar_width = 0.85 * step;
	for (const auto &[centre, members] : groups) {
		double x = centre - step * double(members.size() + 1) / 2;
		for (const Result &result : members)
			policy_curve(panel, result.key, false).points.push_back({x += step, {value(result)}});
	}
	return panel;
}

std::string time_and_shootdowns(const Results &results, std::string (*group)(const Key &))
{
	const auto us = [](const Result &result) { return median(result.ns) / 1e3; };
	const auto shootdowns = [](const Result &result) { return mean(result.shootdowns); };
	return draw({by_policy(results, "Time per operation", {.label = "µs", .from = 0}, us, group),
	             by_policy(results, "Shootdowns per operation", {.from = 0}, shootdowns, group)},
	            360);
}

} // namespace

std::string plot_cost_and_exposure(const Run &run)
{
	return draw({tradeoff(run, "Requests that each hand over a page", {"requests", "adjacent"}),
	             tradeoff(run, "Build-like load", {"build", "tenants"})},
	            420);
}

std::string plot_build(const Run &run)
{
	return time_and_shootdowns(measured(run, "build"), [](const Key &key) {
		return key.busy ? "" : key.variant == "none" ? "no isolation" : key.variant;
	});
}

std::string plot_handoffs(const Run &run)
{
	return time_and_shootdowns(measured(run, "handoff"), [](const Key &key) -> std::string {
		if (key.pages != 1 || key.variant == "parallel" || key.variant == "ring_below_threshold")
			return "";
		return key.variant;
	});
}

std::string plot_discard(const Run &run)
{
	std::vector<Panel> panels;
	double highest = 0;
	for (const bool processes : {false, true}) {
		Panel panel = {.title = processes ? "By number of processes" : "By number of threads",
		               .legend = "below horizontal"};
		for (const Result &result : measured(run, "discard")) {
			const Key &key = result.key;
			if (key.processes != processes && key.workers > 1)
				continue;
			const double rate = key.workers * 1e6 / median(result.ns);
			highest = std::max(highest, rate);
			policy_curve(panel, key, true)
				.points.push_back({category(panel.x, std::to_string(key.workers)), {rate}});
		}
		panels.push_back(panel);
	}
	for (Panel &panel : panels)
		panel.y = {.label = "thousand operations a second", .from = 0, .to = highest * 1.1};
	return draw(panels, 360);
}

std::string plot_primitives(const Run &run)
{
	const Results results = measured(run, "primitive");
	unsigned fewest = UINT32_MAX;
	for (const Result &result : results)
		if (result.key.pages && !result.key.huge)
			fewest = std::min(fewest, result.key.pages);

	Panel calls = {
		.title = "Time per call, at the smallest size", .x = time_axis(""), .legend = "below horizontal"};
	Panel sizes = {.title = "By size, alone",
	               .x = {.label = "pages", .log = true},
	               .y = time_axis(""),
	               .legend = "top left"};
	for (const Result &result : results) {
		const Key &key = result.key;
		const std::string name = key.variant + " " + key.subject;
		if (key.huge || key.workers > 1)
			continue;
		if (key.pages <= fewest)
			curve_named(calls, {.name = key.busy ? "beside a busy thread" : "alone", .style = key.busy})
				.points.push_back({median(result.ns), {category(calls.y, name)}});
		// Of each mechanism, the first call: the one that takes access away.
		const auto first =
			std::ranges::find(results, key.variant, [](const Result &each) { return each.key.variant; });
		if (key.pages && !key.busy && first->get().key.subject == key.subject) {
			sizes.x.ticks[key.pages] = std::to_string(key.pages);
			curve_named(sizes, {.name = name, .style = sizes.curves.size(), .joined = true})
				.points.push_back({double(key.pages), {median(result.ns)}});
		}
	}
	std::swap(calls.y.from, calls.y.to);
	if (sizes.x.ticks.size() < 2)
		return draw({calls}, 440);
	sizes.x.from = sizes.x.ticks.begin()->first / 1.3;
	sizes.x.to = sizes.x.ticks.rbegin()->first * 1.3;
	return draw({calls, sizes}, 440);
}

} // namespace bench
