/* SPDX-License-Identifier: MIT */
/*
 * Structs that begin with their own size, and so can grow at the end without breaking callers. A size of 0 stands for
 * the struct as first released, which is all of it: the release that adds a field must pin that size here.
 */
#pragma once

#include "util/base.h"

/*
 * Copies the caller's options, which may be NULL, over a zeroed struct. least is the size of the shortest valid one.
 * An option that this version does not know is refused rather than ignored.
 */
MUST_USE int sized_read(void *ours, size_t size, const void *theirs, size_t least);

/* Copies as much of a result as the caller's struct holds, and zeroes the fields that this version does not know. */
MUST_USE int sized_write(void *theirs, const void *ours, size_t size);
