// SPDX-License-Identifier: MIT
// Seeded inputs, drawn before the clock starts and the same for every side.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <vector>

namespace peers
{

class Random
{
public:
	explicit Random(unsigned short seed = 1) : state_{0x330e, seed, 0} {}
	double fraction() { return erand48(state_); }
	size_t below(size_t end) { return static_cast<size_t>(fraction() * static_cast<double>(end)); }

private:
	unsigned short state_[3];
};

// A range of sizes.
struct Sizes {
	size_t least, most;
	bool by_doubling = false; // each doubling is as likely as another, rather than each size

	size_t at(double fraction) const
	{
		const auto low = static_cast<double>(least), high = static_cast<double>(most + 1);
		return static_cast<size_t>(by_doubling ? low * std::pow(high / low, fraction)
		                                       : low + (high - low) * fraction);
	}
};

// Ranks from 0 to ranks - 1, by Zipf's law with the usual exponent of 0.99.
inline std::vector<uint32_t> draw_zipf(size_t ranks, size_t draws, Random random = Random())
{
	std::vector<double> sums(ranks);
	double sum = 0;
	for (size_t rank = 0; rank < ranks; rank++)
		sums[rank] = sum += std::pow(static_cast<double>(rank + 1), -0.99);
	std::vector<uint32_t> drawn(draws);
	for (uint32_t &rank : drawn)
		rank = std::lower_bound(sums.begin(), sums.end(), random.fraction() * sum) - sums.begin();
	return drawn;
}

} // namespace peers
