/* SPDX-License-Identifier: MIT */
/* Small blocks: refilling a cache, and frees across threads. */
#include "heap/slab.h"

#include "enter/fault.h"
#include "os/tools.h"

/* Slabs grow to this size, or to SLAB_BLOCKS blocks if that is more. */
#define SLAB_BYTES (32 * KIB)
#define SLAB_BLOCKS 4

/* Puts a slab last in its bin, so that it gathers more frees before it is used. */
static void bin_add(struct cache *cache, struct span *slab)
{
	struct span *first = cache->bins[slab->bin];

	if (!first) {
		cache->bins[slab->bin] = slab->next = slab->prev = slab;
		return;
	}
	slab->next = first;
	slab->prev = first->prev;
	first->prev->next = slab;
	first->prev = slab;
}

static void bin_remove(struct cache *cache, struct span *slab)
{
	slab->prev->next = slab->next;
	slab->next->prev = slab->prev;
	if (cache->bins[slab->bin] == slab)
		cache->bins[slab->bin] = slab->next == slab ? NULL : slab->next;
}

static void release(struct cache *cache, struct span *slab)
{
	bin_remove(cache, slab);
	span_destroy(cache->heap, slab);
}

void slab_retire(struct cache *cache, struct span *slab)
{
	int saved = errno;

	pthread_mutex_lock(&cache->heap->lock);
	/* Only a double free can have queued an empty slab. Merging it then gives it up. */
	if (!slab->queued)
		release(cache, slab);
	slabs_collect(cache);
	pthread_mutex_unlock(&cache->heap->lock);
	errno = saved;
}

/* Returns the slab's owner, which is this cache if the slab was full. */
static struct cache *adopt_if_full(struct cache *cache, struct span *slab)
{
	struct cache *owner = load_acquire(&slab->owner);

	if (owner || !atomic_compare_exchange_strong(&slab->owner, &owner, cache))
		return owner;
	bin_add(cache, slab);
	return cache;
}

static void merge(struct cache *owner, struct span *slab)
{
	for (size_t i = 0; i * 64 < slab->count; i++) {
		uint64_t merged = 0, remote = slab->words[i].remote;

		/* Until the word is 0, other threads add to it with no lock. */
		while (remote) {
			uint64_t fresh = remote & ~merged, free = load_relaxed(&slab->words[i].free);
			uint64_t live = ~free & slab_word_mask(slab, i), twice = fresh & ~live;

			/* The owner frees with no fence, so it and another thread can both free a block unnoticed. */
			if (unlikely(twice))
				heap_misused_earlier(owner->heap->tenant,
				                     slab->base + (i * 64 + __builtin_ctzll(twice)) * slab->size);
			store_relaxed(&slab->words[i].free, free | (fresh & live));
			slab->used -= __builtin_popcountll(fresh & live);
			merged = remote;
			if (atomic_compare_exchange_strong(&slab->words[i].remote, &remote, 0))
				break;
		}
	}
	slab->queued = false;
	if (!slab->used && slab != owner->bins[slab->bin])
		release(owner, slab);
}

/* Gets a slab's remote frees to its owner: at once, unless another thread is using that cache. */
static void deliver(struct cache *cache, struct span *slab)
{
	struct cache *owner = adopt_if_full(cache, slab);

	if (owner == cache || !owner->holder) {
		merge(owner, slab);
		return;
	}
	slab->queued = true;
	slab->next_pending = load_relaxed(&owner->pending);
	store_relaxed(&owner->pending, slab);
	store_relaxed(&owner->pages, 0);
	/* The owner may be idle, and never collect. */
	heap_watch(cache->heap);
}

void slabs_collect(struct cache *cache)
{
	struct span *slab = load_relaxed(&cache->pending);

	store_relaxed(&cache->pending, NULL);
	for (struct span *next; slab; slab = next) {
		next = slab->next_pending;
		deliver(cache, slab);
	}
}

void slabs_trim(struct cache *cache)
{
	slabs_collect(cache);
	for (unsigned bin = 0; bin < CLASS_COUNT; bin++)
		if (cache->bins[bin] && !cache->bins[bin]->used)
			release(cache, cache->bins[bin]);
}

static complaint free_remotely(struct cache *cache, struct span *slab, size_t index)
{
	_Atomic uint64_t *word = &slab->words[index / 64].remote;
	uint64_t bit = 1ULL << index % 64, remote = load_relaxed(word);
	bool freed = false;

	/* A word that is not 0 is already on its way to the owner. */
	while (remote && !(remote & bit) && !freed)
		freed = atomic_compare_exchange_weak(word, &remote, remote | bit);
	if (!freed) {
		pthread_mutex_lock(&cache->heap->lock);
		freed = slab->owner != NOT_A_SLAB && index < slab->count && slab_is_live(slab, index) &&
		        !(atomic_fetch_or(word, bit) & bit);
		if (freed && !slab->queued)
			deliver(cache, slab);
		pthread_mutex_unlock(&cache->heap->lock);
	}
	return freed ? NULL : DOUBLE_FREE;
}

/* Only the owner can take remote frees in, so it does on every slow path. */
static void collect_if_any(struct cache *cache)
{
	if (likely(!load_relaxed(&cache->pending)))
		return;
	pthread_mutex_lock(&cache->heap->lock);
	slabs_collect(cache);
	pthread_mutex_unlock(&cache->heap->lock);
}

complaint slab_free(struct cache *cache, struct span *slab, size_t index)
{
	complaint why = NULL;

	if (adopt_if_full(cache, slab) != cache)
		why = free_remotely(cache, slab, index);
	else if (!slab_is_live(slab, index))
		why = DOUBLE_FREE;
	else if (slab_put(cache, slab, index))
		slab_retire(cache, slab);
	collect_if_any(cache);
	return why;
}

/* The fewest pages, from least on, that blocks of this size fill to within a thirty-second. */
static size_t pages_that_fit(size_t size, size_t least)
{
	size_t pages = least;

	while ((pages << page_shift) % size > (pages << page_shift) / 32 && pages < least + 3)
		pages++;
	return pages;
}

/* A class starts with one page, so that a small tenant stays small, and grows as it shows that it needs more. */
static size_t slab_pages(struct heap *heap, unsigned bin)
{
	size_t size = class_size(bin), bitmap_limit = SLAB_WORDS * 64 * size >> page_shift;
	size_t most = round_up(max(SLAB_BYTES, SLAB_BLOCKS * size), PAGE_BYTES) >> page_shift;
	size_t least = round_up(size, PAGE_BYTES) >> page_shift, growth = heap->growth[bin];

	heap->growth[bin] += growth < 8;
	return growth ? min(pages_that_fit(size, min(least << growth, most)), bitmap_limit) : least;
}

/* Moves a slab of the class over from an idle cache, whose thread has left. */
static bool steal(struct cache *cache, unsigned bin)
{
	for (struct cache *idle = cache->heap->idle; idle; idle = idle->next_idle) {
		struct span *slab = idle->bins[bin];

		if (slab) {
			bin_remove(idle, slab);
			store_release(&slab->owner, cache);
			bin_add(cache, slab);
			return true;
		}
	}
	return false;
}

/* Fills an empty bin. */
static int refill(struct cache *cache, unsigned bin)
{
	struct heap *heap = cache->heap;
	struct page_request request = {.kind = PAGE_HEAP, .optional = true};
	struct span *slab;

	pthread_mutex_lock(&heap->lock);
	slabs_collect(cache);
	if (!cache->bins[bin] && !steal(cache, bin))
		request.n = slab_pages(heap, bin);
	pthread_mutex_unlock(&heap->lock);
	if (!request.n)
		return 0;

	int err = span_create(heap, request, bin, &slab);

	/* Near a cap, other threads' slabs may have free blocks, and failing that the smallest slab will do. */
	if (err) {
		heap->hooks.ops->trim(&heap->hooks);
		pthread_mutex_lock(&heap->lock);

		bool found = cache->bins[bin] || steal(cache, bin);

		pthread_mutex_unlock(&heap->lock);
		if (found)
			return 0;
		request = (struct page_request){.n = round_up(class_size(bin), PAGE_BYTES) >> page_shift,
		                                .kind = PAGE_HEAP};
		/* Making room may also have put free blocks in the bin. */
		if ((err = span_create(heap, request, bin, &slab)))
			return cache->bins[bin] ? 0 : err;
	}
	tools_poison(slab->base, (size_t)slab->pages << page_shift, POISON_OVERFLOW);
	store_release(&slab->owner, cache);
	bin_add(cache, slab);
	return 0;
}

int slab_alloc(struct cache *cache, unsigned bin, void **out)
{
	collect_if_any(cache);
	for (;;) {
		struct span *slab = cache->bins[bin];
		int err = slab ? 0 : refill(cache, bin);

		if (err)
			return err;
		if (!slab)
			continue;
		if (slab->used < slab->count) {
			for (slab->cursor = 0; !(*out = slab_take(slab));)
				slab->cursor++;
			tools_acquire(slab);
			return 0;
		}
		bin_remove(cache, slab);
		/* Pairs with adopt_if_full(): the next owner must see the slab as this one left it. */
		store_release(&slab->owner, NULL);
	}
}
