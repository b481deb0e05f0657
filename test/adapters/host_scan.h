// SPDX-License-Identifier: MIT
// Looks for secrets in the memory that a stray read could reach.
#pragma once

#include <string>
#include <vector>

// A secret with its bits flipped, so that the test which looks for it holds no copy.
using Masked = std::string;

std::string toggle_mask(std::string bytes);

// The line of /proc/self/maps for a writable mapping in which this thread can read one of the secrets, or "".
std::string find_in_host_memory(const std::vector<Masked> &secrets);
