/* SPDX-License-Identifier: MIT */
/*
 * Allocator hooks: a new block goes where the thread is, and an old one back to where it came from.
 *
 * A program may define malloc() as a call of its hook. The library's calls of malloc() then come back here, which
 * malloc_depth shows, and go on to glibc's allocator by its other names.
 */
#include <malloc.h>
#include <stdlib.h>
#include <xpfo/hooks.h>

#include "heap/cache.h"
#include "os/process.h"
#include "os/tools.h"
#include "util/memory.h"

/* Weak, so that they do not pull glibc's allocator into a static program that has another. */
extern WEAK void *__libc_malloc(size_t size), *__libc_calloc(size_t count, size_t size);
extern WEAK void *__libc_realloc(void *ptr, size_t size), __libc_free(void *ptr);

static bool allocates_in_tenant(void)
{
	return self.tenant && !self.host_scope && !malloc_depth && thread_is_fresh();
}

/* Begins a call of the host's allocator. Returns whether the hook was itself reached through one. */
static bool has_come_back(void)
{
	return malloc_depth++ && __libc_malloc;
}

static void *end_call(void *block)
{
	malloc_depth--;
	return block;
}

void *xpfo_hook_malloc(size_t size)
{
	if (allocates_in_tenant())
		return xpfo_malloc(size);
	return end_call(has_come_back() ? __libc_malloc(size) : malloc(size));
}

void *xpfo_hook_calloc(size_t count, size_t size)
{
	if (allocates_in_tenant())
		return xpfo_calloc(count, size);
	return end_call(has_come_back() ? __libc_calloc(count, size) : calloc(count, size));
}

void *xpfo_hook_realloc(void *ptr, size_t size)
{
	if (!ptr)
		return xpfo_hook_malloc(size);
	if (!size) {
		xpfo_hook_free(ptr);
		return NULL;
	}
	if (heap_may_own(ptr))
		return xpfo_realloc(ptr, size);
	return end_call(has_come_back() ? __libc_realloc(ptr, size) : realloc(ptr, size));
}

void xpfo_hook_free(void *ptr)
{
	if (heap_may_own(ptr)) {
		xpfo_free(ptr);
		return;
	}
	if (has_come_back())
		__libc_free(ptr);
	else
		free(ptr);
	end_call(NULL);
}

size_t xpfo_hook_usable_size(void *ptr)
{
	return heap_may_own(ptr) ? xpfo_usable_size(ptr) : malloc_usable_size(ptr);
}

void xpfo_host_scope_begin(void)
{
	self.host_scope++;
}

void xpfo_host_scope_end(void)
{
	if (!self.host_scope)
		die("xpfo_host_scope_end() on a thread that has no host scope");
	self.host_scope--;
}
