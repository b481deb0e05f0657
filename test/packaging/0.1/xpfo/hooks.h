/* SPDX-License-Identifier: MIT */
/* The C declarations of <xpfo/hooks.h> as release 0.1.0 had them. Never change them. */
#ifndef XPFO_HOOKS_H
#define XPFO_HOOKS_H
#include <xpfo/xpfo.h>
XPFO_API XPFO_MUST_USE void *xpfo_hook_malloc(size_t size);
XPFO_API XPFO_MUST_USE void *xpfo_hook_calloc(size_t count, size_t size);
XPFO_API XPFO_MUST_USE void *xpfo_hook_realloc(void *ptr, size_t size);
XPFO_API void xpfo_hook_free(void *ptr);
XPFO_API size_t xpfo_hook_usable_size(void *ptr);
XPFO_API void xpfo_host_scope_begin(void);
XPFO_API void xpfo_host_scope_end(void);
#endif
