/* SPDX-License-Identifier: MIT */
/* Violations and misuse. */
#pragma once

#include <xpfo/fault.h>

#include "tenant/tenant.h"

/* Installs the handler, in a process that has claimed the library. */
MUST_USE int faults_catch(void);

/*
 * Ends the innermost guarded call, or else the process, with a line such as "free of 0x10 in tenant "a": cause". If
 * the block is another tenant's, the line says so instead of the cause. The caller holds no lock.
 */
_Noreturn void heap_misuse(const char *call, const void *ptr, struct xpfo_tenant *tenant, const char *cause);

/*
 * Two threads freed a block at once, and both calls have returned. A tenant that uses guarded calls is retired, and
 * those under way fail as they end. Any other ends the process.
 */
void heap_misused_earlier(struct xpfo_tenant *tenant, const void *ptr);

/* Whether that has happened to the tenant. If so, it fills *fault. */
bool fault_freed_twice(struct xpfo_tenant *tenant, struct xpfo_fault *fault);
