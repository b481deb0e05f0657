// SPDX-License-Identifier: MIT
// The command line.
#pragma once

#include "testbed/results.h"

#include <xpfo/xpfo.h>

namespace bench
{

// The statuses that `git bisect run` understands.
enum Exit {
	EXIT_GOOD = 0,
	EXIT_BAD = 1,
	EXIT_SKIP = 125,
	EXIT_STOP = 128,
};

struct Options {
	enum class Command {
		run,
		report,
		compare
	} command = Command::run;
	std::vector<std::string> files;
	std::string out;
	std::string filter;
	bool quick = false;
	bool ratios = false;
	bool list = false;

	unsigned duration_s = 0;
	unsigned repetitions = 0;
	std::vector<unsigned> pages;
	std::vector<unsigned> threads;
	std::vector<xpfo_policy> policies;
	std::vector<unsigned> deadlines_us; // ascending, with deadline_us among them
	unsigned deadline_us = 10000;
	unsigned ceiling_kib = 0;
	unsigned broadcast_cpus = 0;
	unsigned disabled_features = 0;

	unsigned threshold_percent = 25;

	bool selects(const Key &key) const; // by the filter
	Facts describe() const;
};

// Fills in every default, and narrows cpus(). Exits with EXIT_STOP at a bad argument.
Options parse_options(int argc, char **argv);

} // namespace bench
