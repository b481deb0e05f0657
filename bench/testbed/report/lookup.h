// SPDX-License-Identifier: MIT
// Finds the results that a table or a plot refers to.
#pragma once

#include "testbed/report/statistics.h"

#include <string_view>

namespace bench
{

// A case on threads, of one small page where it has a size.
struct Which {
	std::string_view experiment, variant, subject;
	bool busy = true;
	unsigned workers = 0; // any

	bool is(const Key &key) const
	{
		return key.experiment == experiment && key.variant == variant && key.subject == subject &&
		       key.busy == busy && key.pages <= 1 && !key.huge && !key.processes &&
		       (!workers || key.workers == workers);
	}

	Which with(std::string_view other) const { return {experiment, variant, other, busy, workers}; }

	// An empty result if the run has not measured it.
	const Result &in(const Run &run) const
	{
		static const Result missing;
		for (const Result &result : run.results)
			if (is(result.key) && result.measured())
				return result;
		return missing;
	}
};

// What the cost of a policy is measured from.
inline constexpr std::string_view control = "unsafe_none";

// The time of a case over that of another subject at the same work.
inline Estimate time_over(const Run &run, const Which &which, std::string_view other = control)
{
	return paired_ratio(which.in(run).ns, which.with(other).in(run).ns);
}

} // namespace bench
