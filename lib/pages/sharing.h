/* SPDX-License-Identifier: MIT */
/*
 * Further stacks that other threads of their tenant use.
 *
 * A thread closes its further stack as it steps out, so that a switch does not pay for every thread that waits. The
 * stack becomes shared when another thread inside the tenant faults on it. For the rest of its call it then opens and
 * closes with the view.
 */
#pragma once

#include "tenant/tenant.h"

/* For a thread inside the tenant. Opens the stack, if addr lies in a further one that is in use. Async-signal-safe. */
bool stack_share(struct xpfo_tenant *tenant, const void *addr);

/* These are called with the tenant's lock, as its view opens and closes. */
MUST_USE int shared_stacks_open(struct xpfo_tenant *tenant);
void shared_stacks_close(struct xpfo_tenant *tenant);
