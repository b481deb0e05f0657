// SPDX-License-Identifier: MIT
// The headline ratios: the claims that libxpfo makes about its policies, as measured.
#include "testbed/report/lookup.h"
#include "testbed/report/sections.h"

#include <fmt/core.h>

namespace bench
{

namespace
{

enum class Measure {
	time,
	speed,
	shootdowns,
	added_shootdowns, // beyond the control's, which leaves those of revocation
	revocations,
	exposure,
	price, // time, against malloc
};

struct Claim {
	Measure measure;
	Which which;
	std::string_view against;
	const char *goal;
};

struct Work {
	const char *title;
	std::vector<Claim> claims;
};

std::vector<Claim> build_claims(const Which &which)
{
	return {
		{Measure::time, which, control, "at most 1.05x"},
		{Measure::added_shootdowns, which, "strict", "at least 50x"},
		{Measure::revocations, which, "strict", "at least 50x"},
		{Measure::price, which, "malloc", ""},
	};
}

std::vector<Work> works()
{
	const Which adjacent = {"handoff", "adjacent", "deferred"},
		    interleaved = {"handoff", "interleaved", "deferred"};
	const Which above = {"handoff", "ring", "broadcast", false}, apart = {"handoff", "apart", "broadcast", false};
	const Which below = {"handoff", "ring_below_threshold", "broadcast", false};
	return {
		{"Build-like load under batched, default isolation, on every CPU",
	         build_claims({"build", "tenants", "batched", false})},
		{"Build-like load under batched, default isolation, beside a busy thread",
	         build_claims({"build", "tenants", "batched"})},
		{"Build-like load under batched, CLOSED_ONLY, on every CPU",
	         build_claims({"build", "closed_only", "batched", false})},
		{"Build-like load under batched, CLOSED_ONLY, beside a busy thread",
	         build_claims({"build", "closed_only", "batched"})},
		{"Adjacent one-page hand-offs under deferred, beside a busy thread",
	         {{Measure::speed, adjacent, "strict", "at least 2.5x"},
	          {Measure::shootdowns, adjacent, "strict", "at least 16x"}}},
		{"Interleaved one-page hand-offs under deferred, beside a busy thread",
	         {{Measure::speed, interleaved, "strict", ""},
	          {Measure::shootdowns, interleaved, "strict", "at least 16x"}}},
		{"Exposure under deferred, idle process",
	         {{Measure::exposure, {"exposure", "idle", "deferred"}, "", "at most 1x"}}},
		{"Hand-offs from a buffer per CPU under broadcast, above its threshold",
	         {{Measure::speed, apart, "strict", ""}, {Measure::shootdowns, apart, "strict", "over 1x"}}},
		{"Hand-offs from one ring on every CPU under broadcast, above its threshold",
	         {{Measure::speed, above, "strict", ""}, {Measure::shootdowns, above, "strict", "over 1x"}}},
		{"Hand-offs from one ring on every CPU under broadcast, below its threshold",
	         {{Measure::time, below, "strict", "at most 1.05x"}}},
		{"Write-unprotect one page, beside a busy thread",
	         {{Measure::speed, {"protect", "unprotect", "xpfo"}, "mprotect", "at least 6x"}}},
		{"Write-unprotect one page and write to it, beside a busy thread",
	         {{Measure::speed, {"protect", "unprotect_write", "xpfo"}, "mprotect", "at least 3x"}}},
	};
}

Which rival(const Claim &claim)
{
	Which which = claim.which.with(claim.against);
	if (claim.measure == Measure::price)
		which.variant = "none";
	return which;
}

Series minus(Series series, const Series &base)
{
	series.resize(std::min(series.size(), base.size()));
	for (size_t i = 0; i < series.size(); i++)
		series[i] -= base[i];
	return series;
}

// Empty if the run lacks a case that the claim needs.
Row judge(const Run &run, const Claim &claim)
{
	const Result &ours = claim.which.in(run), &theirs = rival(claim).in(run),
		     &base = claim.which.with(control).in(run);
	const auto row = [&](const char *what, const std::string &a, const std::string &b, const Estimate &ratio) {
		return Row{fmt::format(fmt::runtime(what), claim.against),
		           a,
		           b,
		           show_ratio(ratio.value),
		           show_interval(ratio),
		           claim.goal};
	};
	const auto times = [&](const char *what, const Estimate &ratio) {
		return row(what, show_time(median(ours.ns)), show_time(median(theirs.ns)), ratio);
	};
	const auto counts = [&](const char *what, const Series &a, const Series &b) {
		return row(what, show_number(mean(a)), show_number(mean(b)), ratio_of_means(b, a));
	};
	if (!ours.measured() || (!theirs.measured() && claim.measure != Measure::exposure))
		return {};

	switch (claim.measure) {
	case Measure::time:
	case Measure::price:
		return times("time, over that of {}", paired_ratio(ours.ns, theirs.ns));
	case Measure::speed:
		return times("faster than {}", paired_ratio(theirs.ns, ours.ns));
	case Measure::shootdowns:
		return counts("fewer shootdowns than {}", ours.shootdowns, theirs.shootdowns);
	case Measure::added_shootdowns:
		return counts("fewer added shootdowns than {}", minus(ours.shootdowns, base.shootdowns),
		              minus(theirs.shootdowns, base.shootdowns));
	case Measure::revocations:
		return counts("fewer revoking calls than {}", ours.revocations, theirs.revocations);
	case Measure::exposure:
		break;
	}
	const double deadline_ns = ours.key.deadline_us * 1e3;
	return {"p99, over the deadline",
	        show_exposure(ours, ours.p99_ns),
	        show_time(deadline_ns),
	        show_ratio(ours.p99_ns / deadline_ns),
	        fmt::format("{} pages", ours.observations),
	        claim.goal};
}

} // namespace

Section ratios_section(const Run &run)
{
	Section section = {
		.title = "Headline ratios",
		.note = "Both sides of a ratio ran in every round, moments apart. Figures are per operation. Added "
			"shootdowns are the kernel's count less unsafe_none's: those of revocation, and any other difference. "
			"Revoking calls are the library's own count.",
		.alignment = "lrrrrl",
		.headings = {"Measure", "This", "Other", "Ratio", "95% interval", "Goal"},
	};
	for (const Work &work : works()) {
		section.rows.push_back({work.title});
		for (const Claim &claim : work.claims)
			if (const Row row = judge(run, claim); !row.empty())
				section.rows.push_back(row);
		if (section.rows.back().size() == 1)
			section.rows.pop_back();
	}
	return section;
}

bool behind_a_ratio(const Key &key)
{
	for (const Work &work : works())
		for (const Claim &claim : work.claims)
			if (claim.which.is(key) || rival(claim).is(key))
				return true;
	return false;
}

} // namespace bench
