// SPDX-License-Identifier: MIT
// Runs the sides of a row in turns, each in a process of its own.
//
// Short turns put a machine's drift on all sides alike. Separate processes keep one side's threads, mappings and heap
// from slowing another, and since a side is stopped between its turns, it gets no background work for free.
#pragma once

#include "row.h"

#include <stdexcept>
#include <sys/types.h>

namespace peers
{

// What one side reported, turn by turn.
using Turns = std::vector<Figures>;

// Something that a row needs is missing on this machine.
struct Skipped : std::runtime_error {
	using std::runtime_error::runtime_error;
};

// Adds the turns of each side to results. Throws Skipped, or another exception if a side fails.
void run_row(const Row &row, std::vector<Turns> &results);

// Runs a side in the program that its process has started afresh, with the arguments --side NAME SIDE.
[[noreturn]] void resume_side(const Rows &rows, const std::string &name, size_t side);

// Ends a side's setup: pins the thread, and calls measure once a turn until the process is killed. A pool's thread
// inherits its creator's pinning, so warm up first.
[[noreturn]] void take_turns(const std::function<Figures()> &measure);

[[noreturn]] inline void skip(const std::string &why)
{
	throw Skipped(why);
}

// Writable memory that a child of fork shares: part of a file, or else zeros.
void *map_shared(size_t bytes, int file = -1, off_t offset = 0);

// For a result that is wrong although no call failed.
inline void expect(bool holds, const char *otherwise)
{
	if (!holds) [[unlikely]]
		throw std::runtime_error(otherwise);
}

} // namespace peers
