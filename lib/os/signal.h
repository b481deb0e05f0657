/* SPDX-License-Identifier: MIT */
/* A handler for SIGSEGV and SIGBUS that shares them with the program's own. */
#pragma once

#include <signal.h>

#include "os/keys.h"

/*
 * Called in the signal handler for each fault. It returns true if the process is to die of the fault and false if the
 * earlier handler is to get it, or it jumps out; the signal mask is then as it was before the fault.
 */
typedef bool os_fault_fn(const void *addr, bool write);

/* Only the first call that succeeds has an effect. The process has claimed the library. */
MUST_USE int os_catch_faults(os_fault_fn *on_fault);
bool os_catches_faults(void);

/* What a jump out of the handler would leave changed. */
struct os_thread_state {
	sigset_t mask;
	struct os_rights rights;
	uint64_t float_modes[2];
};

/* Lets faults reach the handler on this thread, whatever signals it blocks. */
void os_guard_begin(struct os_thread_state *state);

/* One of these follows: the first if the guarded code returned, and the second after a jump. */
void os_guard_end(const struct os_thread_state *state);
void os_guard_recover(const struct os_thread_state *state);
