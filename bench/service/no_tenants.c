/* SPDX-License-Identifier: MIT */
/* Stands in for libxpfo, so that the service's own code runs with no tenants: a guarded call is a plain one. */
#include <xpfo/fault.h>

int xpfo_call_with(struct xpfo_tenant *tenant, const struct xpfo_call_opts *opts, void (*fn)(void *arg), void *arg,
                   struct xpfo_fault *fault)
{
	(void)tenant, (void)opts, (void)fault;
	fn(arg);
	return 0;
}

int xpfo_pool_create(const struct xpfo_pool_opts *opts, struct xpfo_pool **out)
{
	(void)opts;
	*out = NULL;
	return 0;
}

int xpfo_tenant_create(struct xpfo_pool *pool, const struct xpfo_tenant_opts *opts, struct xpfo_tenant **out)
{
	(void)pool, (void)opts;
	*out = NULL;
	return 0;
}

struct xpfo_tenant *xpfo_tenant_ref(struct xpfo_tenant *tenant)
{
	return tenant;
}

void xpfo_tenant_unref(struct xpfo_tenant *tenant)
{
	(void)tenant;
}

int xpfo_tenant_retire(struct xpfo_tenant *tenant, unsigned long long timeout_ns)
{
	(void)tenant, (void)timeout_ns;
	return 0;
}

int xpfo_tenant_destroy(struct xpfo_tenant *tenant)
{
	(void)tenant;
	return 0;
}

struct xpfo_tenant *xpfo_current(void)
{
	return NULL;
}

const char *xpfo_last_error(void)
{
	return "";
}
