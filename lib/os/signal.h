/* SPDX-License-Identifier: MIT */
/* A handler for SIGSEGV and SIGBUS that shares them with the program's own. */
#pragma once

#include "util/base.h"

/*
 * Called in the signal handler for each fault. It returns true if the process is to die of the fault and false if the
 * earlier handler is to get it, or it jumps out; the signal mask is then as it was before the fault.
 */
typedef bool os_fault_fn(const void *addr, bool write);

/* Only the first call that succeeds has an effect. */
MUST_USE int os_catch_faults(os_fault_fn *on_fault);
