/* SPDX-License-Identifier: MIT */
/* The malloc() that a program might write for itself, with no xpfo-malloc. */
#include <stdlib.h>
#include <xpfo/hooks.h>

void *malloc(size_t size)
{
	return xpfo_hook_malloc(size);
}

void *calloc(size_t count, size_t size)
{
	return xpfo_hook_calloc(count, size);
}

void *realloc(void *block, size_t size)
{
	return xpfo_hook_realloc(block, size);
}

void free(void *block)
{
	xpfo_hook_free(block);
}
