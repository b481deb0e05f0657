/* SPDX-License-Identifier: MIT */
/* Entering and leaving. */
#pragma once

#include "tenant/tenant.h"

#define ON_ITS_STACK "the thread is on the tenant's stack, and cannot leave it: use xpfo_outside() to wait"

/* xpfo_switch(), for a thread that is on its own stack. */
MUST_USE int enter_instead(struct xpfo_tenant *tenant);

/* For a thread that the tenant's gate expects back. It fails only for want of mappings. */
MUST_USE int enter_again(struct xpfo_tenant *tenant);

/* A thread that is exiting stays inside for its destructors, but not if one of them wants to enter or destroy a tenant.
 */
void thread_leave_if_exiting(void);

/* The destructor of a registered thread. */
void thread_at_exit(void *unused);

/* What xpfo-malloc does around each visit of a thread to a tenant. */
struct escort {
	void (*before_entering)(void);
	void (*after_entering)(void);
	void (*before_leaving)(void);
};

/* NULL without that library. It is set before main(). */
extern HIDDEN const struct escort *escort;
