/* SPDX-License-Identifier: MIT */
/* Memory for the library's own records. */
#include "util/memory.h"

#include <stdlib.h>

void *own_memory(void *block, size_t count, size_t size, bool zeroed)
{
	if (count && size)
		return zeroed && !block ? calloc(count, size) : reallocarray(block, count, size);
	free(block);
	return NULL;
}
