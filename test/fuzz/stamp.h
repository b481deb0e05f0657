// SPDX-License-Identifier: MIT
// Words that mark whose data a place holds, and a way to look for one that cannot fault.
#pragma once

#include <cstdint>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

using Stamp = uint32_t;

// Whether the calling thread can read addr and finds the stamp there. The kernel does both in one step.
inline bool kernel_sees(const void *addr, Stamp stamp)
{
	uint32_t unused = 0;
	return syscall(SYS_futex, addr, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, &unused, stamp) >= 0;
}
