// SPDX-License-Identifier: MIT
// Reads the TLB row of /proc/interrupts.
#include "common/shootdowns.h"
#include "common/cpus.h"

#include <fstream>
#include <sstream>

namespace bench
{

std::optional<uint64_t> shootdowns(std::istream &interrupts)
{
	std::string heading;
	std::getline(interrupts, heading);
	for (std::string label, row; interrupts >> label && std::getline(interrupts, row);) {
		if (label != "TLB:")
			continue;
		// Offline CPUs have no column, so columns go by name.
		std::istringstream names(heading), counts(row);
		uint64_t sum = 0, count = 0;
		for (std::string name; names >> name && counts >> count;)
			for (const int cpu : cpus())
				sum += name == "CPU" + std::to_string(cpu) ? count : 0;
		return sum;
	}
	return std::nullopt;
}

std::optional<uint64_t> shootdowns()
{
	std::ifstream interrupts("/proc/interrupts");
	return shootdowns(interrupts);
}

} // namespace bench
