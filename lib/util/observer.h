/* SPDX-License-Identifier: MIT */
/* How the audit learns of tenants' blocks, and how fault reports learn from the audit. */
#pragma once

#include "util/base.h"

struct observer {
	void (*allocated)(void *block, size_t size);
	void (*freed)(void *block);
	/* Where the block around addr was allocated, or NULL. It must be async-signal-safe. */
	const char *(*site_of)(const void *addr);
};

/* NULL until the audit starts. From then on the heap takes no fast path. */
extern _Atomic(const struct observer *) observer;
