// SPDX-License-Identifier: MIT
// Ranges of one file, each in a mapping of its own, so that a system call on one never splits or merges anything.
#pragma once

#include "testbed/measure/mapping.h"

#include <cstdint>

namespace bench
{

class Regions
{
public:
	// Takes over the descriptor. Each region starts at a multiple of alignment.
	Regions(long fd, size_t count, size_t len, size_t alignment = page_size())
	    : file_(fd, "memfd_create"), len_(len), step_(len + alignment),
	      span_(count * step_ + 2 * alignment, MAP_PRIVATE | MAP_NORESERVE, PROT_NONE),
	      first_(span_.data() + alignment - uintptr_t(span_.data()) % alignment)
	{
		check_sys(ftruncate(file_, off_t(count * len)), "ftruncate");
		for (size_t i = 0; i < count; i++)
			map((*this)[i], len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file_, i * len);
	}

	static int new_file() { return memfd_create("xpfo-bench", MFD_CLOEXEC); }

	char *operator[](size_t index) const { return first_ + index * step_; }
	size_t len() const { return len_; }

	void touch(size_t index) const { bench::touch((*this)[index], len_); }
	void protect(size_t index, int prot) const { check_sys(mprotect((*this)[index], len_, prot), "mprotect"); }

private:
	Descriptor file_;
	size_t len_, step_;
	Mapping span_;
	char *first_;
};

} // namespace bench
