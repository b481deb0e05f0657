/* SPDX-License-Identifier: MIT */
/* A heap's life, and the caches that threads attach to it. */

#include "heap/checked.h"
#include "heap/slab.h"
#include "os/tools.h"
#include "pages/hold.h"
#include "tenant/self.h"
#include "util/memory.h"

static struct heap *heap_from(struct tenant_heap *hooks)
{
	tools_acquire(hooks);
	return container_of(hooks, struct heap, hooks);
}

static size_t live_bytes(struct tenant_heap *hooks)
{
	struct heap *heap = heap_from(hooks);

	pthread_mutex_lock(&heap->lock);

	size_t bytes = spans_live_bytes(heap);

	pthread_mutex_unlock(&heap->lock);
	return bytes - min(bytes, heap->red_bytes);
}

static void trim(struct tenant_heap *hooks)
{
	struct heap *heap = heap_from(hooks);
	struct cache *borrowed;

	if (tools.asan && !cache_attach(heap->tenant, &borrowed)) {
		quarantine_drain(borrowed, 0);
		cache_detach(borrowed);
	}
	pthread_mutex_lock(&heap->lock);
	for (struct cache *cache = heap->caches; cache; cache = cache->next)
		if (!cache->attached || cache == self.cache)
			slabs_trim(cache);
	pthread_mutex_unlock(&heap->lock);
}

static void detach(struct tenant_heap *hooks)
{
	(void)hooks;
	/* Some of its slabs may be empty, and the keeper takes those once the tenant is idle. */
	if (cache_detach(self.cache) > KEPT_BYTES)
		keeper_watch(self.tenant);
	self.cache = self.fast = NULL;
}

static void destroy(struct tenant_heap *hooks)
{
	struct heap *heap = heap_from(hooks);

	quarantine_destroy(heap);
	spans_free_all(heap);
	for (struct cache *cache = heap->caches, *next; cache; cache = next) {
		next = cache->next;
		own_free(cache);
	}
	own_free(heap);
}

static struct heap *heap_of(struct xpfo_tenant *tenant)
{
	static const struct tenant_heap_ops ops = {live_bytes, trim, detach, destroy};
	struct tenant_heap *hooks = load_acquire(&tenant->heap);

	if (likely(hooks))
		return heap_from(hooks);

	struct heap *heap = own_malloc(sizeof(*heap));

	if (!heap)
		return NULL;
	classes_init();
	*heap = (struct heap){.hooks.ops = &ops, .tenant = tenant, .lock = PTHREAD_MUTEX_INITIALIZER};
	tools_release(&heap->hooks);
	if (atomic_compare_exchange_strong(&tenant->heap, &hooks, &heap->hooks))
		return heap;
	own_free(heap);
	return heap_from(hooks);
}

int cache_attach(struct xpfo_tenant *tenant, struct cache **out)
{
	struct heap *heap = heap_of(tenant);

	if (!heap)
		return fail_no_memory();
	pthread_mutex_lock(&heap->lock);

	struct cache *cache = heap->idle;

	if (cache) {
		heap->idle = cache->next_idle;
	} else if ((cache = own_calloc(1, sizeof(*cache)))) {
		cache->heap = heap;
		cache->next = heap->caches;
		heap->caches = cache;
	}
	if (cache) {
		cache->attached = true;
		heap->attached++;
	}
	pthread_mutex_unlock(&heap->lock);
	*out = cache;
	return cache ? 0 : fail_no_memory();
}

size_t cache_detach(struct cache *cache)
{
	struct heap *heap = cache->heap;

	pthread_mutex_lock(&heap->lock);
	slabs_collect(cache);
	cache->attached = false;
	cache->next_idle = heap->idle;
	heap->idle = cache;
	if (!--heap->attached)
		spans_tidy(heap);

	size_t slab_bytes = heap->slab_pages << page_shift;

	pthread_mutex_unlock(&heap->lock);
	return slab_bytes;
}
