/* SPDX-License-Identifier: MIT */
/* Running on one of the current tenant's stacks. */
#pragma once

#include "os/altstack.h"
#include "os/switch.h"
#include "tenant/self.h"

/* It lies on the thread's own stack, and self.lease points to it while the thread is on the other. */
struct lease {
	struct xpfo_tenant *tenant;
	struct stack *stack;
	struct os_stay stay;
	stack_t their_altstack;
};

MUST_USE int private_watch_forks(void);

/* Gets a stack. One private_end() follows, on the thread's own stack and still inside the tenant. */
MUST_USE int private_begin(struct lease *lease);
void private_end(struct lease *lease);

void private_run(struct lease *lease, void (*fn)(void *arg), void *arg);

/* Runs fn on the thread's own stack, wherever the thread is now. */
void private_visit_home(void (*fn)(void *arg), void *arg);

/*
 * After a fault: waits while a fork has a stack write-protected. Returns whether one has done so since the thread's
 * last call, so that the access is worth another try. Async-signal-safe.
 */
bool private_await_copy(void);

/* In a child: the copy of the stack that it is on, if any. */
struct range private_inherited(void);

/* In a child, before it gives up its keys: that copy becomes ordinary memory. */
void private_forget(void);

/* Makes an overflow of a stack of the program's own happen now, before the caller takes a lock. */
void private_probe_foreign(void);

static inline bool private_holds(const struct lease *lease, const void *addr)
{
	return lease && offset_from(lease->stay.floor, addr) < offset_from(lease->stay.floor, lease->stay.top);
}

static inline void private_make_sure_of_room(void)
{
	if (self.guard && unlikely(!private_holds(self.lease, __builtin_frame_address(0))))
		private_probe_foreign();
}
