/* SPDX-License-Identifier: MIT */
/*
 * The audit, a part of xpfo-malloc, with which a test or a fuzzer finds what tenants still share. The conventions of
 * <xpfo/xpfo.h> apply.
 */
#ifndef XPFO_AUDIT_H
#define XPFO_AUDIT_H

#include <xpfo/xpfo.h>

#ifdef __cplusplus
extern "C" {
#endif

/* == The audit == */

/*
 * Each question passes its findings to visit, or prints their messages to standard error if visit is NULL. It returns
 * how many there were; -EPERM if the audit has not been started; or -ENOMEM, also if the audit has ever had no memory
 * for a record. It may be asked inside any tenant or none. Other threads may run, but what they move may be missed.
 *
 * A site is the code that allocated a block: up to six callers, innermost first. Each reads "function (file+0xoffset)",
 * and addr2line takes the last two parts. A function that is not exported has no name.
 */

/* The kind of memory that a finding is in. */
enum xpfo_place {
	XPFO_PLACE_GLOBAL,
	XPFO_PLACE_THREAD_LOCAL,
	XPFO_PLACE_BLOCK,       /* of malloc() or its kin */
	XPFO_PLACE_FREED_BLOCK, /* the same after free() */
	XPFO_PLACE_OTHER,       /* a stack, another mapping, or a block from before the audit started */
};

/* One answer. It and its strings last until visit returns. Fields that are not about the question are zero. */
struct xpfo_finding {
	const char *message; /* all the rest as one line, with no newline */
	enum xpfo_place place;
	const void *addr;
	const char *origin; /* a block's site, a global's name and file, or the name of a file or mapping */

	const void *target;         /* the pointer at addr */
	struct xpfo_tenant *tenant; /* whose memory that is, or NULL if it is destroyed; not a reference */
	const char *target_site;    /* NULL if it is not in a known block */

	size_t bytes;      /* that the site has allocated in all */
	size_t live_bytes; /* of those, the ones that are not freed */
};

/*
 * Starts recording where each block is allocated, the host's and the tenants', for the rest of the process's life.
 * Fault reports then name the site of the block that was touched. An allocation costs microseconds from then on.
 *
 * Older blocks stay unknown, so call it first in main(), or set XPFO_AUDIT=1 in the environment. Calling it again is
 * harmless.
 *
 * Returns 0, -ENOMEM, or -EAGAIN if the process is out of thread-specific keys.
 */
XPFO_API XPFO_MUST_USE int xpfo_audit_start(void);

/*
 * Finds each global, thread-local variable and live host block that points into a tenant. If tenant is NULL it means
 * any, destroyed ones included. It reads the thread-local variables of the caller and of each thread that has
 * allocated. Any aligned word with the right value counts as a pointer. Stacks, other mappings and the variables of
 * libxpfo and jemalloc are not searched.
 */
XPFO_API XPFO_MUST_USE int xpfo_audit_pointers(struct xpfo_tenant *tenant,
                                               void (*visit)(const struct xpfo_finding *finding, void *arg), void *arg);

/*
 * Finds each copy of the len bytes at secret that can be read now, except in the memory of owner, which may be NULL,
 * and at secret itself. It searches all memory that is not swapped out, but for the constants and code of files.
 *
 * It also fails with -EINVAL unless len is from 1 to 4,096, or with the error of opening /proc/self/maps or
 * /proc/self/mem.
 */
XPFO_API XPFO_MUST_USE int xpfo_audit_secret(struct xpfo_tenant *owner, const void *secret, size_t len,
                                             void (*visit)(const struct xpfo_finding *finding, void *arg), void *arg);

/*
 * Finds each site that has allocated host memory from inside a tenant, the one with the most bytes first: the C
 * library, exempt libraries, statics, exceptions and host scopes. libxpfo's own records are left out.
 */
XPFO_API XPFO_MUST_USE int xpfo_audit_host_bytes(void (*visit)(const struct xpfo_finding *finding, void *arg),
                                                 void *arg);

#ifdef __cplusplus
}
#endif

#endif
