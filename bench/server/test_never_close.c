/* SPDX-License-Identifier: MIT */
/* Reads a tenant that it has left, and so succeeds only with never_close.c preloaded. */
#include <err.h>
#include <string.h>
#include <xpfo/fault.h>

struct visit {
	size_t size;
	char *block;
};

static void fill(void *arg)
{
	struct visit *visit = arg;

	visit->block = xpfo_malloc(visit->size);
	if (visit->block)
		memset(visit->block, 1, visit->size);
}

int main(void)
{
	struct xpfo_pool *pool;
	struct xpfo_tenant *tenant;

	if (xpfo_pool_create(NULL, &pool) || xpfo_tenant_create(pool, NULL, &tenant))
		errx(1, "%s", xpfo_last_error());
	/* The tenant grows, so that some of what each visit opens is open already and some is not. */
	for (size_t size = 64; size <= (size_t)4 << 20; size *= 4) {
		struct visit visit = {.size = size};

		if (xpfo_call(tenant, fill, &visit, NULL) || !visit.block)
			errx(1, "%s", xpfo_last_error());
		if (memchr(visit.block, 0, size))
			errx(1, "the block lost its contents");
	}
	return 0;
}
