/* SPDX-License-Identifier: MIT */
/* Structs that begin with their own size. */
#include "util/sized.h"

#include <string.h>

#include "util/error.h"

/* Anything larger is an uninitialised field, not a newer header. */
#define SIZE_LIMIT 4096

static size_t size_of(const void *theirs, size_t size)
{
	size_t stated = *(const size_t *)theirs;

	return stated ? stated : size;
}

int sized_read(void *ours, size_t size, const void *theirs, size_t least)
{
	memset(ours, 0, size);
	if (!theirs)
		return 0;

	size_t stated = size_of(theirs, size);

	if (stated < least || stated > SIZE_LIMIT)
		return fail(EINVAL, "opts->size is not the size of the struct");
	for (size_t i = size; i < stated; i++)
		if (((const char *)theirs)[i])
			return fail(EINVAL, "opts sets a field that this version of libxpfo does not have");
	memcpy(ours, theirs, min(size, stated));
	return 0;
}

int sized_write(void *theirs, const void *ours, size_t size)
{
	if (!theirs)
		return fail_null();

	size_t stated = size_of(theirs, size);

	if (stated <= sizeof(size_t) || stated > SIZE_LIMIT)
		return fail(EINVAL, "stats->size is not the size of the struct");
	memset(theirs, 0, stated);
	memcpy(theirs, ours, min(size, stated));
	*(size_t *)theirs = stated;
	return 0;
}
