/* SPDX-License-Identifier: MIT */
/* The C declarations of <xpfo/jemalloc.h> as release 0.1.0 had them. Never change them. */
#ifndef XPFO_JEMALLOC_H
#define XPFO_JEMALLOC_H
#include <xpfo/xpfo.h>
struct xpfo_arena;
XPFO_API XPFO_MUST_USE int xpfo_arena_create(struct xpfo_tenant *tenant, struct xpfo_arena **out);
XPFO_API int xpfo_arena_destroy(struct xpfo_arena *arena);
XPFO_API XPFO_MUST_USE void *xpfo_arena_malloc(struct xpfo_arena *arena, size_t size, int flags);
XPFO_API XPFO_MUST_USE void *xpfo_arena_realloc(struct xpfo_arena *arena, void *ptr, size_t size, int flags);
XPFO_API void xpfo_arena_free(struct xpfo_arena *arena, void *ptr);
XPFO_API int xpfo_arena_purge(struct xpfo_arena *arena);
XPFO_API unsigned xpfo_arena_index(const struct xpfo_arena *arena);
#endif
