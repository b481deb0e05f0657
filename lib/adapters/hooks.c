/* SPDX-License-Identifier: MIT */
/* Allocator hooks: a new block goes where the thread is, and an old one back to where it came from. */
#include <malloc.h>
#include <stdlib.h>
#include <xpfo/hooks.h>

#include "frame/directory.h"
#include "heap/cache.h"
#include "os/process.h"

static bool allocates_in_tenant(void)
{
	return self.tenant && !self.host_scope && thread_is_fresh();
}

/* Nothing in a pool or a grave is libc's. Most blocks lie in the map that the thread's cache used last. */
static bool is_ours(const void *ptr)
{
	struct location at;

	cache_use_begin();

	const struct cache *cache = cache_fast();
	bool near = cache && offset_from(cache->base, ptr) >> page_shift < cache->pages;

	cache_use_end();
	if (unlikely(!os_generation()))
		os_notice_child();
	return near || (ptr && directory_peek(ptr, &at));
}

void *xpfo_hook_malloc(size_t size)
{
	return allocates_in_tenant() ? xpfo_malloc(size) : malloc(size);
}

void *xpfo_hook_calloc(size_t count, size_t size)
{
	return allocates_in_tenant() ? xpfo_calloc(count, size) : calloc(count, size);
}

void *xpfo_hook_realloc(void *ptr, size_t size)
{
	if (!ptr)
		return xpfo_hook_malloc(size);
	if (!size) {
		xpfo_hook_free(ptr);
		return NULL;
	}
	return is_ours(ptr) ? xpfo_realloc(ptr, size) : realloc(ptr, size);
}

void xpfo_hook_free(void *ptr)
{
	if (is_ours(ptr))
		xpfo_free(ptr);
	else
		free(ptr);
}

size_t xpfo_hook_usable_size(void *ptr)
{
	return is_ours(ptr) ? xpfo_usable_size(ptr) : malloc_usable_size(ptr);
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
