// SPDX-License-Identifier: MIT
// Tables and plots, as text for a terminal and as one HTML page.
#pragma once

#include "testbed/report/statistics.h"

namespace bench
{

using Row = std::vector<std::string>;

struct Section {
	std::string title;
	std::string note;
	std::string alignment; // 'l' or 'r' for each column
	Row headings;
	std::vector<Row> rows; // a row of one cell heads the rows under it
	std::string svg;
	bool folded = false; // on the page, until the reader opens it
};

// Both leave out a section with nothing to show, and keep whatever a cell holds as mere text.
std::string to_text(const std::vector<Section> &sections);
std::string to_html(const std::string &subtitle, const std::vector<Section> &sections);

// Control characters other than a newline become spaces.
std::string printable(std::string text);

// Three significant digits. NaN is "unavailable".
std::string show_number(double value, const char *unit = "");
std::string show_time(double ns);
std::string show_ratio(double ratio);
std::string show_interval(const Estimate &ratio);
std::string show_exposure(const Result &result, double ns);

} // namespace bench
