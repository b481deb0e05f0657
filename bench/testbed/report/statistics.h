// SPDX-License-Identifier: MIT
// Estimates and their confidence intervals.
#pragma once

#include "testbed/results.h"

#include <cmath>

namespace bench
{

// NaN is what could not be estimated.
struct Estimate {
	double value = NAN;
	double low = NAN;
	double high = NAN;
};

// Each is NaN for an empty series.
double mean(const Series &series);
double quantile(Series series, double fraction);
inline double median(const Series &series)
{
	return quantile(series, 0.5);
}

// For times, which drift and have outliers: the median of a[i] / b[i], with a 95% interval from order statistics.
Estimate paired_ratio(const Series &a, const Series &b);

// For counts, whose rare events a median would lose: the ratio of the means, with an interval of at least 95%.
// Where b cannot be told from zero, high is infinite.
Estimate ratio_of_means(const Series &a, const Series &b);

// For two separate runs: the ratio of geometric means, with Welch's interval. It misses with probability alpha.
Estimate unpaired_ratio(const Series &a, const Series &b, double alpha);

} // namespace bench
