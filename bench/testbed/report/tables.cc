// SPDX-License-Identifier: MIT
// A table for each experiment, and the order of the report.
#include "testbed/report/plots.h"
#include "testbed/report/sections.h"

#include <algorithm>
#include <utility>

namespace bench
{

namespace
{

struct Experiment {
	const char *name, *title, *note;
	std::string (*plot)(const Run &) = nullptr;
};

const Experiment experiments[] = {
	{"build", "Build-like load",
         "One operation is a job: the host replaces a 64 KiB buffer, and a new tenant grows to about 1 MiB, reads it all and "
         "exits. Groups are isolation modes; under none, plain malloc does the same work.",
         plot_build},
	{"handoff", "Hand-offs",
         "One operation fills a host buffer and gives it to a tenant. The last drain is on the clock. Interleaved "
         "buffers have a host buffer between each two. Each worker has its own tenant. In ring and apart, "
         "a worker on every CPU takes pages from one shared ring or from its own buffer, with broadcast's threshold at 2.",
         plot_handoffs},
	{"requests", "Requests", "One operation is a one-page hand-off and a fixed amount of computing."},
	{"protect", "Write-protection",
         "A loop that protects, unprotects and writes one page, and its last steps alone, through libxpfo and through bare mprotect."},
	{"discard", "Touch and discard", "Each worker touches its own pages and discards them.", plot_discard},
	{"primitive", "Primitives",
         "One call on a shared file mapping of its own, with every page present. No libxpfo is involved. "
         "membarrier and memfd_secret interrupt other CPUs too, but the kernel does not count those as shootdowns.",
         plot_primitives},
};

std::string show_rate(double per_second)
{
	if (per_second < 1e3)
		return show_number(per_second);
	return per_second >= 1e6 ? show_number(per_second / 1e6, " M") : show_number(per_second / 1e3, " k");
}

void drop_empty_columns(Section &section)
{
	for (size_t column = section.headings.size(); column-- > 1;) {
		if (std::ranges::any_of(section.rows,
		                        [&](const Row &row) { return row.size() > 1 && !row[column].empty(); }))
			continue;
		section.alignment.erase(column, 1);
		section.headings.erase(section.headings.begin() + ptrdiff_t(column));
		for (Row &row : section.rows)
			if (row.size() > 1)
				row.erase(row.begin() + ptrdiff_t(column));
	}
}

Section costs_section(const Run &run, const Experiment &experiment)
{
	Section section = {
		.title = experiment.title,
		.note = experiment.note,
		.alignment = "lrrrrrrrr",
		.headings = {"", "Time", "Per second", "p50", "p99", "Cycles", "Shootdowns", "Revocations",
	                     "Bystander"},

	};
	std::string last_group;
	for (const Result &result : run.results) {
		const Key &key = result.key;
		if (key.experiment != experiment.name || !result.measured())
			continue;
		// Policies are set against each other, and a primitive against itself in other shapes.
		const bool by_shape = key.experiment == "primitive";
		const std::string group = key.variant + " / " + (by_shape ? key.subject : key.shape());
		if (group != std::exchange(last_group, group))
			section.rows.push_back({group});
		section.rows.push_back({
			by_shape ? key.shape() : key.subject,
			show_time(median(result.ns)),
			show_rate(key.workers * 1e9 / median(result.ns)),
			show_time(result.p50_ns),
			show_time(result.p99_ns),
			show_number(median(result.cycles)),
			show_number(mean(result.shootdowns)),
			result.revocations.empty() ? "" : show_number(mean(result.revocations)),
			key.busy ? show_ratio(median(result.bystander)) : "",
		});
	}
	drop_empty_columns(section);
	return section;
}

Section exposure_section(const Run &run)
{
	Section section = {
		.title = "Exposure",
		.note = "How long after xpfo_give returned another thread's loads still read the page in the host view. "
			"Meanwhile the giver serves requests (busy) or sleeps (idle).",
		.alignment = "lrrrrr",
		.headings = {"", "Deadline", "p50", "p99", "Longest", "Pages"},
	};
	std::string last_group;
	for (const Result &result : run.results) {
		const Key &key = result.key;
		if (key.experiment != "exposure" || !result.measured())
			continue;
		if (key.variant != std::exchange(last_group, key.variant))
			section.rows.push_back({key.variant});
		section.rows.push_back({key.subject, key.deadline_us ? show_time(key.deadline_us * 1e3) : "",
		                        show_exposure(result, result.p50_ns), show_exposure(result, result.p99_ns),
		                        show_exposure(result, result.max_ns), std::to_string(result.observations)});
	}
	return section;
}

Section machine_section(const Run &run)
{
	Section section = {.title = "Machine and settings", .alignment = "ll"};
	for (const Facts &facts : {run.machine, run.settings})
		for (const auto &[name, text] : facts)
			section.rows.push_back({name, text});
	return section;
}

// One row for all the shapes of a variant that are missing for one reason.
Section missing_section(const Run &run)
{
	std::map<Row, unsigned> reasons;
	for (const Result &result : run.results)
		if (!result.measured())
			reasons[{result.key.experiment + "/" + result.key.variant,
			         result.error.empty() ? "unavailable: " + result.unavailable
			                              : "FAILED: " + result.error}]++;
	Section section = {.title = "Not measured", .alignment = "lrl", .headings = {"", "Cases", "Why"}};
	for (const auto &[reason, cases] : reasons)
		section.rows.push_back({reason[0], std::to_string(cases), reason[1]});
	return section;
}

} // namespace

std::vector<Section> page_sections(const Run &run)
{
	std::vector<Section> sections = {
		{
			.title = "Cost against exposure",
			.note = "A policy chooses when frames that went to a tenant leave the host view. Waiting saves "
				"flushes, and leaves the frames readable for longer. Lower and further left is better. "
				"Both loads run beside a busy thread. Bars are 95% intervals; labels are deadlines.",
			.svg = plot_cost_and_exposure(run),
		},
		ratios_section(run),
		sources_section(run),
		exposure_section(run),
	};
	for (const Experiment &experiment : experiments) {
		sections.push_back(costs_section(run, experiment));
		if (experiment.plot)
			sections.back().svg = experiment.plot(run);
		sections.back().folded = !sections.back().svg.empty();
	}
	sections.insert(sections.end(), {missing_section(run), machine_section(run)});
	return sections;
}

std::vector<Section> terminal_sections(const Run &run, bool only_ratios)
{
	if (only_ratios)
		return {missing_section(run), ratios_section(run)};
	std::vector<Section> sections = {machine_section(run)};
	for (const Experiment &experiment : experiments)
		sections.push_back(costs_section(run, experiment));
	sections.insert(sections.end(),
	                {missing_section(run), exposure_section(run), sources_section(run), ratios_section(run)});
	return sections;
}

} // namespace bench
