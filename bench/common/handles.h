// SPDX-License-Identifier: MIT
// Owning handles for pools and tenants. They fill in each opts.size.
#pragma once

#include "common/check.h"

#include <memory>

namespace bench
{

struct Destroy {
	void operator()(xpfo_pool *pool) const { xpfo_pool_destroy(pool); }
	void operator()(xpfo_tenant *tenant) const { xpfo_tenant_destroy(tenant); }
};

using Pool = std::unique_ptr<xpfo_pool, Destroy>;
using Tenant = std::unique_ptr<xpfo_tenant, Destroy>; // declare it after its pool

inline Pool make_pool(xpfo_pool_opts opts = {})
{
	xpfo_pool *pool = nullptr;
	opts.size = sizeof opts;
	check(xpfo_pool_create(&opts, &pool), "xpfo_pool_create");
	return Pool(pool);
}

inline Tenant make_tenant(const Pool &pool, xpfo_tenant_opts opts = {})
{
	xpfo_tenant *tenant = nullptr;
	opts.size = sizeof opts;
	check(xpfo_tenant_create(pool.get(), &opts, &tenant), "xpfo_tenant_create");
	return Tenant(tenant);
}

// Inside a tenant for one scope.
class Inside
{
public:
	explicit Inside(const Tenant &tenant) { check(xpfo_enter(tenant.get()), "xpfo_enter"); }
	Inside(const Inside &) = delete;
	Inside &operator=(const Inside &) = delete;
	~Inside() { xpfo_leave(); }
};

} // namespace bench
