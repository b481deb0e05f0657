/* SPDX-License-Identifier: MIT */
/* Violations and misuse. */
#pragma once

#include <xpfo/fault.h>

#include "enter/guard.h"
#include "tenant/tenant.h"

#define NO_ADDRESS ((const void *)UINTPTR_MAX)

/* In a signal handler. If addr is a pool's, it ends the innermost guarded call, or else reports and returns true. */
bool fault_in_pool(const void *addr, bool write);

/* Gives a guard its fault, with a line such as "read of 0x10 in tenant "a": cause", unless it has one. */
void fault_note(struct guard *guard, enum xpfo_fault_kind kind, const char *action, const void *addr,
                const char *cause);

/* The same line on standard error. */
void fault_report(const char *action, const void *addr, const char *cause);

/* Like heap_misuse(), for a call that takes no pointer. */
_Noreturn void call_misuse(const char *call, const char *cause);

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
