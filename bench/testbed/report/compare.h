// SPDX-License-Identifier: MIT
// Two runs side by side.
#pragma once

#include "testbed/options.h"

namespace bench
{

// Prints the comparison, and returns its verdict on b.
Exit compare(const Run &a, const Run &b, unsigned threshold_percent);

} // namespace bench
