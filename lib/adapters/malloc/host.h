/* SPDX-License-Identifier: MIT */
/* The program's blocks in host memory. They come from the allocator beneath: the one that this library replaces. */
#pragma once

#include "adapters/bridge.h"

/* The allocator beneath, while a call from outside any tenant may go straight to it. Else NULL. */
extern HIDDEN _Atomic(const struct allocator *) direct;

/* For this library's own records. The first call finds the allocator, before any thread can exist. */
const struct allocator *beneath(void);

/* Has every later block of the host reported. */
void host_observe(const struct observer *audit);

/* An alignment of 0 is that of malloc(). A block cannot be both aligned and zeroed. */
void *host_alloc(size_t size, size_t alignment, bool zeroed);

/* Inside a tenant these two wipe what they give up, as it may hold the tenant's data. So does a free under WIPING. */
void *host_realloc(void *block, size_t size);
void host_free(void *block);

extern HIDDEN THREAD_LOCAL bool wiping;

static inline bool wiping_begin(void)
{
	bool was = wiping;

	wiping = true;
	return was;
}

static inline void wiping_end(const bool *was)
{
	wiping = *was;
}

/* For the rest of a block that ends something that a tenant may have filled, also outside that tenant. */
#define WIPING __attribute__((cleanup(wiping_end), unused)) const bool was_wiping = wiping_begin()

static inline int fail_for_memory(void)
{
	return xpfo_private_fail(ENOMEM, "malloc has no memory for xpfo-malloc's own records");
}
