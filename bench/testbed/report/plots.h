// SPDX-License-Identifier: MIT
// The report's plots. Each is an SVG, or empty if the run has nothing for it.
#pragma once

#include "testbed/results.h"

namespace bench
{

std::string plot_cost_and_exposure(const Run &run);
std::string plot_build(const Run &run);
std::string plot_handoffs(const Run &run);
std::string plot_discard(const Run &run);
std::string plot_primitives(const Run &run);

} // namespace bench
