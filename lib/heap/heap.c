/* SPDX-License-Identifier: MIT */
/* The heap's public calls. Each tries the thread's cache first, and leaves everything else to a slow twin. */
#include "enter/fault.h"
#include "heap/checked.h"
#include "heap/slab.h"
#include "os/process.h"
#include "os/thread.h"
#include "os/tools.h"
#include "tenant/self.h"

/* The cache that the fast paths may use, or NULL. */
static inline struct cache *fast_cache(void)
{
	return thread_is_fresh() ? self.fast : NULL;
}

static int attach(void)
{
	thread_refresh();
	if (likely(self.cache))
		return 0;
	if (!self.tenant)
		return fail(EPERM, "the thread is not inside a tenant");

	int err = cache_attach(self.tenant, &self.cache);

	if (!(self.tenant->flags & XPFO_TENANT_WIPE) && !tools.asan && !tools.tsan)
		self.fast = self.cache;
	return err;
}

static int alloc_in(struct cache *cache, size_t size, size_t alignment, bool zeroed, void **out)
{
	return (tools.asan ? checked_alloc : block_alloc)(cache, size, alignment, zeroed, out);
}

static complaint find_in(struct cache *cache, const void *ptr, struct span **span, size_t *size)
{
	return (tools.asan ? checked_find : block_find)(cache, ptr, span, size);
}

static NOINLINE void *alloc_slowly(size_t size, size_t alignment, bool zeroed)
{
	void *block;
	int saved = errno, err = attach();

	if (err || (err = alloc_in(self.cache, size, alignment, zeroed, &block))) {
		errno = err == -EPERM && !self.tenant ? EPERM : ENOMEM;
		return NULL;
	}
	errno = saved;
	return block;
}

static inline void *alloc_quickly(size_t size)
{
	struct cache *cache = fast_cache();

	if (unlikely(!cache) || unlikely(size > SMALL_MAX))
		return NULL;

	struct span *slab = cache->bins[class_of(size)];

	return likely(slab) ? slab_take(slab) : NULL;
}

static inline void *alloc(size_t size)
{
	void *block = alloc_quickly(size);

	return likely(block) ? block : alloc_slowly(size, MIN_ALIGNMENT, false);
}

void *xpfo_malloc(size_t size)
{
	return alloc(size);
}

void *xpfo_calloc(size_t count, size_t size)
{
	if (__builtin_mul_overflow(count, size, &size)) {
		errno = -fail(ENOMEM, "count * size overflows");
		return NULL;
	}

	void *block = alloc_quickly(size);

	return likely(block) ? memset(block, 0, size) : alloc_slowly(size, MIN_ALIGNMENT, true);
}

void *xpfo_aligned_alloc(size_t alignment, size_t size)
{
	if (!alignment || alignment & (alignment - 1)) {
		errno = -fail(EINVAL, "alignment is not a power of two");
		return NULL;
	}
	return alignment <= MIN_ALIGNMENT ? alloc(size) : alloc_slowly(size, alignment, false);
}

/* The slab of the thread's cache in which ptr is a live block, if the cache's map shows one. */
static inline struct span *find_quickly(struct cache *cache, const void *ptr, size_t *index)
{
	if (unlikely(!cache))
		return NULL;

	size_t page = offset_from(cache->base, ptr) >> page_shift;
	struct span *slab = likely(page < load_relaxed(&cache->pages)) ? load_relaxed(&cache->spans[page]) : NULL;

	if (likely(slab) && likely(load_relaxed(&slab->owner) == cache) && slab_index(slab, ptr, index) &&
	    likely(slab_is_live(slab, *index)))
		return slab;
	return NULL;
}

/* Returns an error only if the block must be wiped and cannot be. */
static int free_in(struct cache *cache, void *ptr, complaint *why)
{
	struct xpfo_tenant *tenant = cache->heap->tenant;
	struct span *span;
	size_t size;

	if ((*why = find_in(cache, ptr, &span, &size)))
		return 0;

	int err = tenant->flags & XPFO_TENANT_WIPE ? pages_wipe(tenant, ptr, size) : 0;

	if (!err)
		*why = (tools.asan ? checked_free : block_free)(cache, span, ptr);
	return err;
}

/* A call that takes a block of the current tenant cannot report a shortage, so it has to get a cache. */
static struct cache *cache_for(const char *call, const void *ptr)
{
	thread_refresh();
	if (!self.tenant)
		heap_misuse(call, ptr, NULL, "");
	for (unsigned tries = 1; attach(); tries++)
		if (tries == OS_TRIES)
			die("a block cannot be checked: malloc has no memory for a thread's cache");
	return self.cache;
}

static NOINLINE void free_slowly(void *ptr)
{
	complaint why;
	int saved = errno;

	if (!ptr)
		return;
	free_in(cache_for("free", ptr), ptr, &why);
	if (why)
		heap_misuse("free", ptr, self.tenant, why);
	errno = saved;
}

static inline void release(void *ptr)
{
	struct cache *cache = fast_cache();
	size_t index;
	struct span *slab = find_quickly(cache, ptr, &index);

	if (likely(slab))
		slab_put(cache, slab, index);
	else
		free_slowly(ptr);
}

void xpfo_free(void *ptr)
{
	release(ptr);
}

/* The span and usable size of a live block of the current tenant. */
static struct span *find(const char *call, const void *ptr, size_t *size)
{
	size_t index;
	struct span *span = find_quickly(fast_cache(), ptr, &index);

	if (likely(span)) {
		*size = span->size;
		return span;
	}

	complaint why = find_in(cache_for(call, ptr), ptr, &span, size);

	if (why)
		heap_misuse(call, ptr, self.tenant, why);
	return span;
}

size_t xpfo_usable_size(const void *ptr)
{
	size_t size = 0;

	if (ptr)
		find("usable_size", ptr, &size);
	return size;
}

static NOINLINE void *resize(void *ptr, size_t size)
{
	size_t had;
	struct span *span = find("realloc", ptr, &had);

	/* Like its own realloc, ASan's always moves, which shows up stale pointers. */
	if (!tools.asan && block_resize(self.cache, span, ptr, size))
		return ptr;

	int saved = errno;
	void *block = alloc(size);

	if (!block && size <= had)
		errno = saved;
	if (!block)
		return size <= had ? ptr : NULL;
	memcpy(block, ptr, min(size, had));
	release(ptr);
	return block;
}

void *xpfo_realloc(void *ptr, size_t size)
{
	if (!ptr)
		return alloc(size);
	if (size)
		return resize(ptr, size);
	release(ptr);
	return NULL;
}

/* A cache for a caller that need not be inside. */
static int borrow_cache(struct xpfo_tenant *tenant, struct cache **out)
{
	int err = tenant_check(tenant);

	if (err)
		return err;
	if (tenant != xpfo_current())
		return tenant->dead ? fail_destroyed() : cache_attach(tenant, out);
	err = attach();
	*out = self.cache;
	return err;
}

static void return_cache(struct cache *cache)
{
	if (cache != self.cache)
		cache_detach(cache);
}

int xpfo_tenant_malloc(struct xpfo_tenant *tenant, size_t size, void **out)
{
	struct cache *cache;
	void *block;
	int err = out ? borrow_cache(tenant, &cache) : fail_null();

	if (err)
		return err;
	err = alloc_in(cache, size, MIN_ALIGNMENT, false, &block);
	return_cache(cache);
	if (!err)
		*out = block;
	return err;
}

int xpfo_tenant_free(struct xpfo_tenant *tenant, void *ptr)
{
	struct cache *cache;
	complaint why = NULL;
	int err = borrow_cache(tenant, &cache);

	if (err)
		return err;
	if (ptr)
		err = free_in(cache, ptr, &why);
	return_cache(cache);
	if (why)
		heap_misuse("free", ptr, tenant, why);
	return err;
}
