// SPDX-License-Identifier: MIT
// The kernel's count of TLB shootdowns.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>

namespace bench
{

inline constexpr const char *shootdown_counter = "the TLB row of /proc/interrupts, summed over the CPUs in use";

// Shootdown interrupts that cpus() have received since boot, from any process; nothing where they are not counted.
std::optional<uint64_t> shootdowns();

// The same, from text in the form of /proc/interrupts.
std::optional<uint64_t> shootdowns(std::istream &interrupts);

} // namespace bench
