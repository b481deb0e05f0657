/* SPDX-License-Identifier: MIT */
/* Where the calling thread is, and host scopes. */
#pragma once

#include "adapters/bridge.h"

/* Before its first call of libxpfo, a child of fork has its parent's answer. */
static inline bool is_inside(void)
{
	return xpfo_private_self.tenant;
}

static inline bool is_tenant_memory(const void *addr)
{
	return filter_passes(addr) && xpfo_owner(addr);
}

/* Code that starts outside gets no scope, since it may enter a tenant and expect that tenant's memory. */
static inline bool scope_begin_if(bool wanted)
{
	bool begun = wanted && is_inside();

	xpfo_private_self.host_scope += begun;
	return begun;
}

static inline void scope_end_if(const bool *begun)
{
	xpfo_private_self.host_scope -= *begun;
}

/* Makes the rest of the block a host scope, which also ends if an exception or a cancellation passes. */
#define HOST_SCOPE_IF(wanted) __attribute__((cleanup(scope_end_if), unused)) const bool scope = scope_begin_if(wanted)
#define HOST_SCOPE HOST_SCOPE_IF(true)
