/* SPDX-License-Identifier: MIT */
/* Memory for the library's own records. It all comes from one function, so that malloc can be replaced above it. */
#pragma once

#include "util/base.h"

struct allocator {
	void *(*malloc)(size_t size);
	void *(*calloc)(size_t count, size_t size);
	void *(*realloc)(void *block, size_t size);
	void (*free)(void *block);
	int (*posix_memalign)(void **out, size_t alignment, size_t size);
	size_t (*usable_size)(void *block);
	void (*once)(void); /* pthread_once() of the library that has replaced it */
};

/* The allocator that xpfo-malloc has replaced, or NULL without that library. It is set before main(). */
extern const struct allocator *allocator_beneath;

/* How many of the library's calls of malloc() and its kin the thread is in. Compilers assume that those never read it.
 */
extern THREAD_LOCAL volatile unsigned malloc_depth;

/* Like realloc() for count * size bytes. None frees the block, and a new one is zeroed if asked. */
void *own_memory(void *block, size_t count, size_t size, bool zeroed);

static inline MUST_USE void *own_malloc(size_t size)
{
	return own_memory(NULL, 1, size, false);
}

static inline MUST_USE void *own_calloc(size_t count, size_t size)
{
	return own_memory(NULL, count, size, true);
}

static inline MUST_USE void *own_resize(void *block, size_t count, size_t size)
{
	return own_memory(block, count, size, false);
}

static inline void own_free(void *block)
{
	own_memory(block, 0, 0, false);
}
