/* SPDX-License-Identifier: MIT */
/*
 * Further stacks that other threads of their tenant use.
 *
 * A thread closes its further stack as it steps out, so that a switch does not pay for every thread that waits. The
 * stack becomes shared when its thread says so, or when another thread inside the tenant faults on it or asks for it.
 * For the rest of its call it then opens and closes with the view.
 */
#pragma once

#include "tenant/tenant.h"

/* These three are for a thread inside the tenant, and are async-signal-safe. */

/* The further stack that is in use and holds addr, or NULL. */
struct stack *stack_around(struct xpfo_tenant *tenant, const void *addr);

/* For the stack that the thread is on, which is open. */
void stack_share_own(struct xpfo_tenant *tenant, struct stack *stack);

/* Opens another thread's. Unless the caller has the tenant's lock, that thread may close it once more. */
bool stack_share(struct xpfo_tenant *tenant, struct stack *stack);

/* These are called with the tenant's lock, as its view opens and closes. No thread is inside then. */
MUST_USE int shared_stacks_open(struct xpfo_tenant *tenant);
void shared_stacks_close(struct xpfo_tenant *tenant);
