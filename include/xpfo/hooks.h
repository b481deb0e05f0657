/* SPDX-License-Identifier: MIT */
/* An allocator to hand to libraries that serve both tenants and the host. The conventions of <xpfo/xpfo.h> apply. */
#ifndef XPFO_HOOKS_H
#define XPFO_HOOKS_H

#include <xpfo/xpfo.h>

#ifdef __cplusplus
extern "C" {
#endif

/* == Allocator hooks == */

/*
 * The hooks have the signatures of their namesakes in libc. A new block comes from the current tenant's heap, or from
 * libc when the thread is in no tenant or in a host scope. A block never changes sides, and only a thread inside its
 * tenant may pass a tenant's block to a hook: any other aborts, as in xpfo_free(). So does the block of a destroyed
 * tenant.
 *
 * A program's own malloc() may forward to them, with glibc's allocator beneath. That also puts the C library's state in
 * tenants, which xpfo-malloc does not.
 */

/* Allocates a block. Returns NULL and sets errno to ENOMEM if it cannot; a full tenant never spills into libc. */
XPFO_API XPFO_MUST_USE void *xpfo_hook_malloc(size_t size);

/* Like xpfo_hook_malloc(), for count * size zeroed bytes. */
XPFO_API XPFO_MUST_USE void *xpfo_hook_calloc(size_t count, size_t size);

/*
 * Resizes a block in the heap that it came from, so a global table that grows inside a tenant stays the host's. It
 * allocates if ptr is NULL, else frees and returns NULL if size is 0.
 */
XPFO_API XPFO_MUST_USE void *xpfo_hook_realloc(void *ptr, size_t size);

/* Frees a block of libc or of the current tenant. NULL is harmless. */
XPFO_API void xpfo_hook_free(void *ptr);

/* The bytes that a block of libc or of the current tenant can hold, or 0 for NULL. */
XPFO_API size_t xpfo_hook_usable_size(void *ptr);

/*
 * Begins a host scope, in which the hooks and xpfo-malloc take this thread's new blocks from libc. Put one around a
 * call that makes state for all tenants, or for the thread. Scopes nest and last across enter and leave; xpfo_call()
 * ends those that a fault cut short. The tenant stays open, and xpfo_malloc() is not affected.
 */
XPFO_API void xpfo_host_scope_begin(void);

/* Ends this thread's innermost host scope. It aborts if there is none. */
XPFO_API void xpfo_host_scope_end(void);

#ifdef __cplusplus
}
#endif

#endif
