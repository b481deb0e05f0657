/* SPDX-License-Identifier: MIT */
/* A handler for faults, crashes and time limits, that shares its signals with the program's own. */
#pragma once

#include <signal.h>
#include <ucontext.h>

#include "os/keys.h"

/* Groups of signals. Each is taken over only once it is needed. */
enum os_signals {
	OS_FAULTS = 1 << 0,  /* SIGSEGV and SIGBUS */
	OS_CRASHES = 1 << 1, /* SIGFPE, SIGILL, SIGTRAP and SIGABRT */
	OS_TIMER = 1 << 2,   /* SIGXCPU */
};

struct os_signal {
	const siginfo_t *info;
	ucontext_t *context;
	const char *sp;
	bool write;
};

enum os_verdict {
	OS_PASS_ON, /* to the earlier handler */
	OS_DIE,
	OS_RESUME,
};

/* Called in the signal handler. It may also jump out; the signal mask is then as it was before the signal. */
typedef enum os_verdict os_signal_fn(const struct os_signal *signal);

/* Every call names the same function. The process has claimed the library. */
MUST_USE int os_catch(unsigned groups, os_signal_fn *on_signal);
bool os_catches(unsigned groups);

/* Sends each handler that blocks SIGSEGV to the alternate stack, as no fault could give it the key to another. */
void os_move_blocking_handlers(void);

/* What a jump out of the handler would leave changed. */
struct os_thread_state {
	sigset_t mask;
	unsigned groups;
	struct os_rights rights;
	uint64_t float_modes[2];
};

/* Lets these signals reach the handler on this thread, whatever it blocks. */
void os_guard_begin(struct os_thread_state *state, unsigned groups);

/* One of these follows: the first if the guarded code returned, and the second after a jump. */
void os_guard_end(const struct os_thread_state *state);
void os_guard_recover(const struct os_thread_state *state);
