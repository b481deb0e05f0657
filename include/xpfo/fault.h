/* SPDX-License-Identifier: MIT */
/* Fault reports, and calls that survive a tenant's violation. The conventions of <xpfo/xpfo.h> apply. */
#ifndef XPFO_FAULT_H
#define XPFO_FAULT_H

#include <xpfo/xpfo.h>

#ifdef __cplusplus
extern "C" {
#endif

/* == Faults == */

/* What a guarded call did wrong. */
enum xpfo_fault_kind {
	XPFO_FAULT_NONE,
	XPFO_FAULT_READ,
	XPFO_FAULT_WRITE,
	XPFO_FAULT_MISUSE, /* of the heap, such as a double free */
};

/* Why a guarded call was cut short. */
struct xpfo_fault {
	enum xpfo_fault_kind kind;
	const void *addr;
	struct xpfo_tenant *owner; /* whose memory that was, or NULL; not a reference */
	char message[512];         /* one line, with no newline; names in it are escaped and may be shortened */
};

/*
 * Installs a handler for SIGSEGV and SIGBUS. For a fault in a pool's memory it writes one line to standard error that
 * says whether it was a read or a write, whose memory it was, which tenant was running and why the memory was closed;
 * then the process dies of the signal. Every other fault goes to the handler that was there before, so install the
 * program's own first. Calling it again is harmless.
 *
 * Returns 0.
 */
XPFO_API int xpfo_fault_handler_install(void);

/*
 * Runs fn(arg) inside a tenant. If it touches closed or write-protected memory of any pool, or misuses the heap, it is
 * abandoned on the spot: nothing is printed, *fault (which may be NULL) says what happened, and the tenant is retired,
 * ready to be destroyed. The first call installs the handler of xpfo_fault_handler_install(). SIGSEGV and SIGBUS
 * are unblocked for the length of the call, and an abandoned call restores the signal mask and floating-point modes.
 *
 * Two threads that free one block at the same instant may both succeed. The tenant is then retired a little later, and
 * the calls that are still under way fail as they end.
 *
 * From outside, the call enters and leaves. From inside that same tenant it does neither, so a batch of calls shares
 * one switch. Windows that fn left mapped are closed after a fault, but nothing else is unwound: locks that it held
 * stay locked, its host memory and descriptors leak, and no C++ destructor or cleanup handler runs. fn must return,
 * not throw or jump out.
 *
 * Returns 0 if fn returned; -EFAULT if it was abandoned; -ECANCELED if the tenant is retired; or an error of
 * xpfo_enter().
 */
XPFO_API XPFO_MUST_USE int xpfo_call(struct xpfo_tenant *tenant, void (*fn)(void *arg), void *arg,
                                     struct xpfo_fault *fault);

/* == Waiting == */

/*
 * Leaves the current tenant, runs fn, and comes back in, so that other tenants run while fn blocks. It works in a
 * guarded call, in a batch item and after xpfo_enter(). Outside a tenant it just calls fn(arg).
 *
 * fn cannot reach the tenant's memory. It gets a copy of the len bytes at arg, in host memory, which is then copied
 * back and wiped; if len is 0 it gets arg itself. The caller sees the errno that fn left. fn must return, not throw or
 * jump out. If the thread is cancelled in fn, it comes back in before the handlers further up run.
 *
 * Meanwhile the tenant cannot be destroyed, and xpfo_tenant_retire() waits. The thread gets back in even if the tenant
 * has been retired. Other threads may enter the tenant, so never step out with a lock that they take inside it. A kmap
 * that the thread holds stays open, and keeps other tenants waiting. In a guarded call, a violation in fn ends that
 * call.
 *
 * Returns 0; -ENOMEM without calling fn if there is no memory for the copy; or -ESTALE in a child that fn made. If the
 * process stays at vm.max_map_count for a second after fn, it returns -ENOMEM with the thread in no tenant and nothing
 * copied back.
 */
XPFO_API int xpfo_outside(void (*fn)(void *arg), void *arg, size_t len);

#ifdef __cplusplus
}
#endif

#endif
