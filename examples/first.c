/* SPDX-License-Identifier: MIT */
/* A first program: each request is a guarded call. Alice can read her secret, and Bob's attempt ends only his call. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <xpfo/fault.h>

static void ask_backend(void *reply)
{
	usleep(5000); /* other tenants run meanwhile */
	*(char *)reply = 'A';
}

static void load(void *out)
{
	char *secret = xpfo_malloc(1); /* in the tenant's memory, as this call's stack is */

	if (!secret || xpfo_outside(ask_backend, secret, 1))
		abort(); /* ends the call, not the process */
	*(char **)out = secret;
}

static void peek(void *secret)
{
	printf("%s reads '%c'\n", xpfo_tenant_name(xpfo_current()), *(char *)secret);
}

static void serve(struct xpfo_tenant *tenant, void (*request)(void *arg), void *arg)
{
	struct xpfo_call_opts opts = {.size = sizeof(opts), .flags = XPFO_CALL_CONTAIN_ALL, .cpu_ns = 1000000000};
	struct xpfo_fault fault;

	if (xpfo_call_with(tenant, &opts, request, arg, &fault))
		printf("stopped: %s\n", fault.kind ? fault.message : xpfo_last_error());
}

int main(void)
{
	struct xpfo_tenant *alice, *bob;
	struct xpfo_pool *pool;
	char *secret = NULL;

	if (xpfo_pool_create(NULL, &pool) ||
	    xpfo_tenant_create(pool, &(struct xpfo_tenant_opts){.name = "alice"}, &alice) ||
	    xpfo_tenant_create(pool, &(struct xpfo_tenant_opts){.name = "bob"}, &bob))
		errx(1, "%s", xpfo_last_error());
	serve(alice, load, &secret);
	serve(alice, peek, secret);
	serve(bob, peek, secret);
	return xpfo_pool_destroy(pool) != 0;
}
