// SPDX-License-Identifier: MIT
// The facts about a machine that shape its figures.
#pragma once

#include "testbed/results.h"

namespace bench
{

Facts describe_machine();

} // namespace bench
