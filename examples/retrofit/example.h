/* SPDX-License-Identifier: MIT */
/* What the retrofit examples share: they stop at the first error, and check what they claim. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xpfo/fault.h>

static inline void must(int err)
{
	if (err < 0) {
		fprintf(stderr, "%s: %s\n", strerror(-err), xpfo_last_error());
		exit(1);
	}
}

/* A server would destroy the tenant of an abandoned call, and serve on. */
static inline void must_call(struct xpfo_tenant *tenant, void (*fn)(void *arg), void *arg)
{
	struct xpfo_fault fault;
	int err = xpfo_call(tenant, fn, arg, &fault);

	if (fault.kind != XPFO_FAULT_NONE) {
		fprintf(stderr, "%s\n", fault.message);
		exit(1);
	}
	must(err);
}

static inline void claim(bool holds, const char *what)
{
	printf("%s: %s\n", holds ? "ok" : "FAILED", what);
	if (!holds)
		exit(1);
}

static inline struct xpfo_tenant *new_tenant(struct xpfo_pool *pool, const char *name, size_t max_bytes)
{
	struct xpfo_tenant_opts opts = {.size = sizeof(opts), .name = name, .max_bytes = max_bytes};
	struct xpfo_tenant *tenant;

	must(xpfo_tenant_create(pool, &opts, &tenant));
	return tenant;
}

#endif
