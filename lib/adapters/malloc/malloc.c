/* SPDX-License-Identifier: MIT */
/* The malloc family. A new block goes to the side that its caller gets, and an old one stays on its own. */
#include "adapters/malloc/allocate.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "adapters/malloc/next.h"

/* These are C23's, and jemalloc may have them where glibc does not. */
void free_sized(void *block, size_t size);
void free_aligned_sized(void *block, size_t alignment, size_t size);

void *allocate_slowly(size_t size, size_t alignment, bool zeroed, const void *caller)
{
	if (!wants_tenant(caller))
		return host_alloc(size, alignment, zeroed);
	if (alignment)
		return xpfo_aligned_alloc(alignment, size);
	return zeroed ? xpfo_calloc(1, size) : xpfo_malloc(size);
}

void *allocate_plainly(size_t size, const void *caller)
{
	return allocate_slowly(size, 0, false, caller);
}

void release_slowly(void *block)
{
	if (block && !(filter_passes(block) && xpfo_private_free(block)))
		host_free(block);
}

void *adopt(void *block, size_t size, const void *caller)
{
	if (!block || !wants_tenant(caller) || xpfo_private_holds(block))
		return block;

	void *copy = xpfo_malloc(size);

	if (copy)
		memcpy(copy, block, size);
	host_free(block);
	if (!copy)
		errno = ENOMEM;
	return copy;
}

static void *refuse(int err)
{
	errno = err;
	return NULL;
}

REPLACES void *malloc(size_t size)
{
	return allocate(size, CALLER);
}

REPLACES void free(void *block)
{
	release(block);
}

REPLACES void free_sized(void *block, size_t size)
{
	(void)size;
	release(block);
}

REPLACES void free_aligned_sized(void *block, size_t alignment, size_t size)
{
	(void)alignment;
	(void)size;
	release(block);
}

REPLACES void *calloc(size_t count, size_t size)
{
	const struct allocator *host = load_relaxed(&direct);

	if (!is_inside() && likely(host))
		return host->calloc(count, size);
	return __builtin_mul_overflow(count, size, &size) ? refuse(ENOMEM) : allocate_slowly(size, 0, true, CALLER);
}

static void *resize(void *block, size_t size, const void *caller)
{
	if (!block)
		return allocate(size, caller);
	if (!size) {
		release(block);
		return NULL;
	}
	return filter_passes(block) && xpfo_private_holds(block) ? xpfo_realloc(block, size)
	                                                         : host_realloc(block, size);
}

REPLACES void *realloc(void *block, size_t size)
{
	return resize(block, size, CALLER);
}

REPLACES void *reallocarray(void *block, size_t count, size_t size)
{
	return __builtin_mul_overflow(count, size, &size) ? refuse(ENOMEM) : resize(block, size, CALLER);
}

REPLACES size_t malloc_usable_size(void *block)
{
	return filter_passes(block) && xpfo_private_holds(block) ? xpfo_usable_size(block)
	                                                         : beneath()->usable_size(block);
}

static bool is_power_of_two(size_t n)
{
	return n && !(n & (n - 1));
}

REPLACES int posix_memalign(void **out, size_t alignment, size_t size)
{
	if (!is_power_of_two(alignment) || alignment < sizeof(void *))
		return EINVAL;

	void *block = allocate_slowly(size, alignment, false, CALLER);

	if (!block)
		return ENOMEM;
	*out = block;
	return 0;
}

/* Like glibc's, it rounds the alignment up to a power of two. */
static void *align(size_t alignment, size_t size, const void *caller)
{
	size_t power = 1;

	while (power && power < alignment)
		power *= 2;
	return power ? allocate_slowly(size, power, false, caller) : refuse(EINVAL);
}

REPLACES void *memalign(size_t alignment, size_t size)
{
	return align(alignment, size, CALLER);
}

REPLACES void *aligned_alloc(size_t alignment, size_t size)
{
	return align(alignment, size, CALLER);
}

REPLACES void *valloc(size_t size)
{
	return align(getpagesize(), size, CALLER);
}

REPLACES void *pvalloc(size_t size)
{
	size_t whole = round_up(size, getpagesize());

	return whole < size ? refuse(ENOMEM) : align(getpagesize(), whole, CALLER);
}
