/* SPDX-License-Identifier: MIT */
/* The question of who has allocated host memory from inside tenants. */
#include <stdio.h>
#include <stdlib.h>

#include "adapters/malloc/audit/findings.h"
#include "adapters/malloc/audit/sites.h"
#include "adapters/malloc/audit/watch.h"

static void add_site(struct site *site, void *findings)
{
	if (site->bytes)
		findings_add(findings, (struct xpfo_finding){.place = XPFO_PLACE_BLOCK,
		                                             .origin = site->text,
		                                             .bytes = site->bytes,
		                                             .live_bytes = site->live_bytes});
}

static int by_most_bytes(const void *a, const void *b)
{
	size_t x = ((const struct xpfo_finding *)a)->bytes, y = ((const struct xpfo_finding *)b)->bytes;

	return (x < y) - (x > y);
}

static void describe(char *message, struct xpfo_finding *finding, const char *place)
{
	(void)place;
	snprintf(message, MESSAGE_SIZE,
	         "%zu bytes of host memory, %zu of them live, were allocated inside tenants by %s", finding->bytes,
	         finding->live_bytes, finding->origin);
}

int xpfo_audit_host_bytes(visitor *visit, void *arg)
{
	struct findings findings = {0};
	int err = watch_check();

	if (err)
		return err;
	sites_each(add_site, &findings);
	if (findings.count)
		qsort(findings.at, findings.count, sizeof(*findings.at), by_most_bytes);
	return findings_report(&findings, describe, visit, arg);
}
