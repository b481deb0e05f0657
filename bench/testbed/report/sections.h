// SPDX-License-Identifier: MIT
// The parts of a report.
#pragma once

#include "testbed/report/document.h"

namespace bench
{

Section ratios_section(const Run &run);
bool behind_a_ratio(const Key &key);

Section sources_section(const Run &run);

// The whole report with its plots, the main one first.
std::vector<Section> page_sections(const Run &run);

// Its tables, with the summaries last, where they stay in view.
std::vector<Section> terminal_sections(const Run &run, bool only_ratios);

} // namespace bench
