/* SPDX-License-Identifier: MIT */
/* Memory for the library's own records. */
#include "util/memory.h"

#include <stdlib.h>

THREAD_LOCAL volatile unsigned malloc_depth;
const struct allocator *allocator_beneath;

static void *from_beneath(void *block, size_t count, size_t size, bool zeroed)
{
	if (!count || !size) {
		allocator_beneath->free(block);
		return NULL;
	}
	if (zeroed && !block)
		return allocator_beneath->calloc(count, size);
	return __builtin_mul_overflow(count, size, &size) ? NULL : allocator_beneath->realloc(block, size);
}

static void *from_malloc(void *block, size_t count, size_t size, bool zeroed)
{
	if (count && size)
		return zeroed && !block ? calloc(count, size) : reallocarray(block, count, size);
	free(block);
	return NULL;
}

void *own_memory(void *block, size_t count, size_t size, bool zeroed)
{
	if (allocator_beneath)
		return from_beneath(block, count, size, zeroed);
	malloc_depth++;
	block = from_malloc(block, count, size, zeroed);
	malloc_depth--;
	return block;
}
