/* SPDX-License-Identifier: MIT */
/* Reads a tenant that it has left, and so succeeds only with never_close.c preloaded. */
#include <err.h>
#include <string.h>
#include <xpfo/xpfo.h>

int main(void)
{
	struct xpfo_pool *pool;
	struct xpfo_tenant *tenant;

	if (xpfo_pool_create(NULL, &pool) || xpfo_tenant_create(pool, NULL, &tenant))
		errx(1, "%s", xpfo_last_error());
	/* The tenant grows, so that some of what each visit opens is open already and some is not. */
	for (size_t size = 64; size <= (size_t)4 << 20; size *= 4) {
		char *block = xpfo_enter(tenant) ? NULL : xpfo_malloc(size);

		if (!block)
			errx(1, "%s", xpfo_last_error());
		memset(block, 1, size);
		xpfo_leave();
		if (memchr(block, 0, size))
			errx(1, "the block lost its contents");
	}
	return 0;
}
