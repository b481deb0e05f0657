// SPDX-License-Identifier: MIT
// The results as Markdown.
#pragma once

#include "turns.h"

namespace peers
{

struct Result {
	const Row *row;
	std::vector<Turns> sides{}; // empty if the row did not run
	std::string problem{};      // why it was skipped, or how it failed
};

// One of a side's figures over all its turns.
Figure sum_up(const Turns &turns, size_t index);

// Prints a table for each group that ran.
void print_tables(const std::vector<Result> &results);

} // namespace peers
