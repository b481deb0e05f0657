/* SPDX-License-Identifier: MIT */
/* One worker's part of the statistics page. It enters no tenant. */
#include <sched.h>
#include <unistd.h>

#include "folder.h"
#include "server.h"

static void add_pool(struct evbuffer *page, struct xpfo_pool *pool)
{
	struct xpfo_pool_stats stats = {.size = sizeof(stats)};

	if (pool && !xpfo_pool_get_stats(pool, &stats))
		must_work(evbuffer_add_printf(
			page, " pool_bytes=%zu huge_bytes=%zu padding_bytes=%zu hot_tenants=%zu enters=%llu waits=%llu",
			stats.bytes, stats.huge_bytes, stats.padding_bytes, stats.hot_tenants, stats.enters,
			stats.waits));
}

static void add_memory(struct evbuffer *page, const struct script *script)
{
	struct xpfo_tenant_stats stats = {.size = sizeof(stats)};

	if (!script->pool)
		must_work(evbuffer_add_printf(page, " heap_bytes=%zu", script->malloc_bytes));
	else if (script->tenant && !xpfo_tenant_get_stats(script->tenant, &stats))
		must_work(evbuffer_add_printf(
			page, " heap_bytes=%zu bytes=%zu huge_bytes=%zu enters=%llu cap_hits=%llu has_key=%d",
			stats.heap_bytes, stats.bytes, stats.huge_bytes, stats.enters, stats.cap_hits, stats.has_key));
}

void stats_reply(const struct folder *folder, struct request *request)
{
	struct evbuffer *page = must(evbuffer_new());

	must_work(evbuffer_add_printf(page, "worker=%u pid=%d cpu=%d tenants=%zu", folder->worker, getpid(),
	                              sched_getcpu(), folder->count));
	add_pool(page, folder->pool);
	for (size_t i = 0; i < folder->count; i++) {
		const struct site *site = folder->sites[i];

		must_work(evbuffer_add_printf(
			page, "\ntenant=%s worker=%u running=%d requests=%llu errors=%llu stops=%llu", site->label,
			folder->worker, site->script.lua != NULL, site->requests, site->errors, site->stops));
		add_memory(page, &site->script);
	}
	must_work(evbuffer_add(page, "\n", 1));
	request->reply(request, HTTP_OK, (struct text){must(evbuffer_pullup(page, -1)), evbuffer_get_length(page)});
	evbuffer_free(page);
}
