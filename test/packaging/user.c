/* SPDX-License-Identifier: MIT */
/* A program of someone who uses the library: it stores a string in a tenant and checks that leaving hides it. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xpfo/xpfo.h>

static void require(bool ok, const char *what)
{
	if (ok)
		return;
	fprintf(stderr, "%s failed: %s\n", what, xpfo_last_error());
	exit(EXIT_FAILURE);
}

int main(void)
{
	static const char secret[] = "isolated";
	struct xpfo_pool *pool;
	struct xpfo_tenant *tenant;

	require(xpfo_pool_create(NULL, &pool) == 0, "xpfo_pool_create");
	require(xpfo_tenant_create(pool, NULL, &tenant) == 0, "xpfo_tenant_create");
	require(xpfo_enter(tenant) == 0, "xpfo_enter");
	char *block = xpfo_malloc(sizeof(secret));
	require(block != NULL, "xpfo_malloc");
	memcpy(block, secret, sizeof(secret));
	xpfo_leave();

	int ends[2];
	require(pipe(ends) == 0, "pipe");
	require(write(ends[1], block, sizeof(secret)) == -1 && errno == EFAULT, "closing the tenant");

	char copy[sizeof(secret)];
	require(xpfo_copy_from(tenant, copy, block, sizeof(copy)) == 0, "xpfo_copy_from");
	require(xpfo_pool_destroy(pool) == 0, "xpfo_pool_destroy");
	puts(copy);
	return 0;
}
