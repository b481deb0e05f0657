// SPDX-License-Identifier: MIT
// The parts of a report.
#pragma once

#include "testbed/report/document.h"

namespace bench
{

Section ratios_section(const Run &run);
bool behind_a_ratio(const Key &key);

Section sources_section(const Run &run);
Section missing_section(const Run &run);

// The whole report, in order. Plots need gnuplot.
std::vector<Section> report_sections(const Run &run, bool with_plots);

} // namespace bench
