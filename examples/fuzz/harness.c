/* SPDX-License-Identifier: MIT */
/*
 * A libFuzzer harness that gives each input a fresh tenant, so that nothing one input leaves behind can reach the
 * next. The parser has a planted bug. docs/sanitizers.md has the commands.
 *
 * It makes no guarded call, because a fuzzer wants the process to die on the spot.
 *
 * -DPLAIN_MALLOC leaves libxpfo out and -DBUG_FIXED the bug, for comparing speeds.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xpfo/xpfo.h>

#ifdef PLAIN_MALLOC
#define xpfo_malloc malloc
#define xpfo_free free
#endif

#ifdef BUG_FIXED
#define TERMINATOR 1
#else
#define TERMINATOR 0
#endif

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Records are a type, a length and that many bytes. */
static void parse(const uint8_t *data, size_t size)
{
	if (size < 4 || memcmp(data, "REC1", 4) != 0)
		return;
	for (size_t at = 4; at + 2 <= size && data[at + 1] <= size - at - 2; at += 2 + data[at + 1]) {
		size_t len = data[at + 1];
		volatile char *value = xpfo_malloc(len + TERMINATOR);

		if (!value)
			return;
		memcpy((char *)value, data + at + 2, len);
		if (data[at] == 'T' && len > 8)
			value[len] = '\0'; /* the bug: text gets a terminator that it has no room for */
		xpfo_free((char *)value);
	}
}

#ifdef PLAIN_MALLOC
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	parse(data, size);
	return 0;
}
#else
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct xpfo_pool *pool;
	struct xpfo_tenant *tenant;

	if ((!pool && xpfo_pool_create(NULL, &pool)) || xpfo_tenant_create(pool, NULL, &tenant) || xpfo_enter(tenant)) {
		fprintf(stderr, "harness: %s\n", xpfo_last_error());
		abort();
	}
	parse(data, size);
	xpfo_leave();
	xpfo_tenant_destroy(tenant);
	return 0;
}
#endif
