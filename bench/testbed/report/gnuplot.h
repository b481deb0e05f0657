// SPDX-License-Identifier: MIT
// Draws with gnuplot.
#pragma once

#include "testbed/report/statistics.h"

namespace bench
{

struct Point {
	double x;
	Estimate y;
	std::string label;
};

struct Curve {
	std::string name; // none leaves it out of the legend
	size_t style = 0; // a colour and a marker

	bool joined = false;
	std::vector<Point> points;
};

struct Axis {
	std::string label;
	bool log = false;
	std::map<double, std::string> ticks; // none is automatic
	double from = NAN, to = NAN;
};

struct Panel {
	std::string title;
	Axis x, y;
	const char *legend = "top right";
	double bar_width = 0; // or 0 for points
	std::vector<Curve> curves;
};

// The panels that have points, side by side in one SVG; empty if none has. Throws if gnuplot is missing or fails.
std::string draw(std::vector<Panel> panels, int height);

} // namespace bench
