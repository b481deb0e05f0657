// SPDX-License-Identifier: MIT
// The pool fixture and the short forms.
#include "fixture.h"

#include "untidy.h"

#include <cstring>
#include <stdexcept>

void must(int result, const char *file, int line)
{
	if (result != 0)
		throw std::runtime_error(std::string(file) + ":" + std::to_string(line) + ": " + strerror(-result) +
		                         ": " + xpfo_last_error());
}

xpfo_tenant_opts tenant_opts(const char *name, size_t max_bytes, unsigned flags)
{
	xpfo_tenant_opts opts{};
	opts.size = sizeof(opts);
	opts.name = name;
	opts.max_bytes = max_bytes;
	opts.flags = flags;
	return opts;
}

xpfo_pool_stats stats_of(xpfo_pool *pool)
{
	xpfo_pool_stats stats{};
	stats.size = sizeof(stats);
	must(xpfo_pool_get_stats(pool, &stats));
	return stats;
}

xpfo_tenant_stats stats_of(xpfo_tenant *tenant)
{
	xpfo_tenant_stats stats{};
	stats.size = sizeof(stats);
	must(xpfo_tenant_get_stats(tenant, &stats));
	return stats;
}

namespace
{

template <typename Call, typename... Args> char *address_from(Call call, Args... args)
{
	void *out = nullptr;
	must(call(args..., &out));
	return static_cast<char *>(out);
}

} // namespace

char *alloc_block(xpfo_tenant *tenant, size_t size)
{
	return address_from(xpfo_tenant_malloc, tenant, size);
}

char *alloc_pages(xpfo_tenant *tenant, size_t len)
{
	return address_from(xpfo_pages_alloc, tenant, len);
}

char *alloc_host(xpfo_pool *pool, size_t len)
{
	return address_from(xpfo_host_alloc, pool, len);
}

char *give(xpfo_tenant *tenant, void *host, size_t len)
{
	return address_from(xpfo_give, tenant, host, len);
}

char *take(xpfo_tenant *tenant, void *addr, size_t len)
{
	return address_from(xpfo_take, tenant, addr, len);
}

char *kmap(xpfo_tenant *tenant, void *addr, size_t len)
{
	return address_from(xpfo_kmap, tenant, addr, len);
}

bool all_bytes_are(const void *addr, size_t len, char value)
{
	const auto *bytes = static_cast<const char *>(addr);
	return len == 0 || (bytes[0] == value && memcmp(bytes, bytes + 1, len - 1) == 0);
}

void PoolTest::remake_pool()
{
	destroy_pool();
	must(xpfo_pool_create(&opts, &pool));
}

void PoolTest::destroy_pool()
{
	xpfo_leave();
	expect_still_untidy();
	EXPECT_EQ(xpfo_pool_destroy(pool), 0) << xpfo_last_error();
	pool = nullptr;
}

xpfo_tenant *PoolTest::make_tenant(const char *name, size_t max_bytes, unsigned flags)
{
	const xpfo_tenant_opts settings = tenant_opts(name, max_bytes, flags);
	xpfo_tenant *tenant = nullptr;
	must(xpfo_tenant_create(pool, &settings, &tenant));
	return tenant;
}
