// SPDX-License-Identifier: MIT
// The facts about a machine that shape its figures.
#pragma once

#include "testbed/results.h"

namespace bench
{

Facts describe_machine();

// The share of cpus() that went to other processes, or that a hypervisor withheld, since construction.
class Interference
{
public:
	double percent() const; // NaN where the kernel does not say

private:
	struct Reading {
		double foreign_s, all_s;
	};

	static Reading read();

	Reading start_ = read();
};

} // namespace bench
