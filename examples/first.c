/* SPDX-License-Identifier: MIT */
/* A first program: Alice's secret is there for Alice, and out of reach for code that runs for Bob. */
#include <err.h>
#include <stdio.h>
#include <xpfo/fault.h>

static void peek(void *secret)
{
	printf("%s reads '%c'\n", xpfo_tenant_name(xpfo_current()), *(char *)secret);
}

int main(void)
{
	struct xpfo_tenant_opts opts = {.size = sizeof(opts), .name = "alice"};
	struct xpfo_tenant *alice, *bob;
	struct xpfo_pool *pool;
	struct xpfo_fault fault;

	if (xpfo_pool_create(NULL, &pool) || xpfo_tenant_create(pool, &opts, &alice))
		errx(1, "%s", xpfo_last_error());
	opts.name = "bob";
	if (xpfo_tenant_create(pool, &opts, &bob) || xpfo_enter(alice))
		errx(1, "%s", xpfo_last_error());

	char *secret = xpfo_malloc(1); /* in Alice's heap, which is open */
	if (!secret)
		err(1, "xpfo_malloc");
	*secret = 'A';
	peek(secret);
	xpfo_leave(); /* from here on, every access to it faults */

	if (xpfo_call(bob, peek, secret, &fault))
		printf("stopped: %s\n", fault.message);
	return xpfo_pool_destroy(pool) != 0;
}
