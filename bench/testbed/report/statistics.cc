// SPDX-License-Identifier: MIT
// Estimates and their confidence intervals, on the GNU Scientific Library.
#include "testbed/report/statistics.h"

#include <algorithm>
#include <gsl/gsl_cdf.h>
#include <gsl/gsl_sort_double.h>
#include <gsl/gsl_statistics_double.h>

namespace bench
{

static double variance_of_mean(const Series &series)
{
	return gsl_stats_variance(series.data(), 1, series.size()) / double(series.size());
}

static double margin(double variance, double freedom, double alpha)
{
	return gsl_cdf_tdist_Qinv(alpha / 2, freedom) * std::sqrt(variance);
}

static Series logarithms(Series series)
{
	for (double &value : series)
		value = std::log(value);
	return series;
}

double mean(const Series &series)
{
	return series.empty() ? NAN : gsl_stats_mean(series.data(), 1, series.size());
}

double quantile(Series series, double fraction)
{
	if (series.empty())
		return NAN;
	gsl_sort(series.data(), 1, series.size());
	return gsl_stats_quantile_from_sorted_data(series.data(), 1, series.size(), fraction);
}

Estimate paired_ratio(const Series &a, const Series &b)
{
	const unsigned count = std::min(a.size(), b.size());
	Series ratios(count);
	for (unsigned i = 0; i < count; i++)
		ratios[i] = a[i] / b[i];
	gsl_sort(ratios.data(), 1, count);

	Estimate estimate = {median(ratios)};
	for (unsigned outside = 0; outside < count && gsl_cdf_binomial_P(outside, 0.5, count) <= 0.025; outside++) {
		estimate.low = ratios[outside];
		estimate.high = ratios[count - 1 - outside];
	}
	return estimate;
}

Estimate ratio_of_means(const Series &a, const Series &b)
{
	const auto quotient = [](double over, double under) {
		return over <= 0 ? 0 : under <= 0 ? INFINITY : over / under;
	};
	const auto spread = [](const Series &series) {
		return margin(variance_of_mean(series), double(series.size() - 1), 0.025);
	};
	if (a.empty() || b.empty() || (mean(a) <= 0 && mean(b) <= 0))
		return {};
	Estimate estimate = {quotient(mean(a), mean(b))};
	if (a.size() > 1 && b.size() > 1) {
		estimate.low = quotient(mean(a) - spread(a), std::max(mean(b), 0.0) + spread(b));
		estimate.high = quotient(mean(a) + spread(a), mean(b) - spread(b));
	}
	return estimate;
}

Estimate unpaired_ratio(const Series &a, const Series &b, double alpha)
{
	const Series x = logarithms(a), y = logarithms(b);
	const double ratio = std::exp(mean(x) - mean(y));
	if (x.size() < 2 || y.size() < 2)
		return {ratio};
	const double vx = variance_of_mean(x), vy = variance_of_mean(y);
	if (vx + vy == 0)
		return {ratio, ratio, ratio};
	const double freedom =
		(vx + vy) * (vx + vy) / (vx * vx / double(x.size() - 1) + vy * vy / double(y.size() - 1));
	const double factor = std::exp(margin(vx + vy, freedom, alpha));
	return {ratio, ratio / factor, ratio * factor};
}

} // namespace bench
