// SPDX-License-Identifier: MIT
// Asks the hardware and the kernel what the calling thread can do with an address.
//
// Probes change no byte, honour the thread's protection keys and leave them as they were. Sanitizers do not see them.
#pragma once

#include <cstddef>
#include <iosfwd>
#include <optional>

// A real load: the byte, or nothing if it faults.
std::optional<unsigned char> try_load(const void *addr);

// A real store, of the value that is there.
bool can_store(void *addr);

// The same from a system call, which gets EFAULT. These two take no lock and raise no signal, so they suit busy loops.
bool kernel_can_read(const void *addr);
bool kernel_can_write(void *addr);

enum class Access {
	none,
	read_only,
	read_write,
	inconsistent
};

// The verdict of all four probes on one address.
Access access_to(void *addr);

// Their verdict on every page of a range.
Access access_to(void *addr, size_t len);

std::ostream &operator<<(std::ostream &out, Access access);
