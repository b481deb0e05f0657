// SPDX-License-Identifier: MIT
// libxpfo for C++17: owning handles, scopes and a memory resource. The contracts are those of <xpfo/xpfo.h>.
//
// A call that fails throws std::system_error, with xpfo_last_error() in its message. Handles convert to their C
// pointers, so the rest of the C interface takes them as they are: xpfo::check(xpfo_tenant_trim(tenant)).
#ifndef XPFO_XPFO_HPP
#define XPFO_XPFO_HPP

#include <xpfo/hooks.h>
#include <xpfo/xpfo.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <exception>
#include <memory>
#include <memory_resource>
#include <new>
#include <system_error>

namespace xpfo
{

// Throws if a C call returned an error.
inline void check(int result)
{
	if (result < 0)
		throw std::system_error(-result, std::generic_category(), xpfo_last_error());
}

namespace detail
{

// A destructor cannot report a failure, and carrying on would leave a tenant's data behind. A handle is stale when its
// pool went first or it came through fork, and then there is nothing left to destroy.
inline void destroyed(int result) noexcept
{
	if (result != 0 && result != -ESTALE)
		std::terminate();
}

inline int drain(xpfo_tenant *tenant, void * = nullptr) noexcept
{
	const int result = xpfo_tenant_retire(tenant, XPFO_FOREVER);
	return result == -ESTALE ? 0 : result;
}

struct deleter {
	void operator()(xpfo_pool *pool) const noexcept
	{
		(void)xpfo_pool_foreach(pool, drain, nullptr); // what it fails to drain makes the destroy fail
		destroyed(xpfo_pool_destroy(pool));
	}

	void operator()(xpfo_tenant *tenant) const noexcept
	{
		destroyed(drain(tenant));
		destroyed(xpfo_tenant_destroy(tenant));
		xpfo_tenant_unref(tenant);
	}
};

template <typename Stats, typename Handle> Stats stats(int (*get)(Handle *, Stats *), Handle *handle)
{
	Stats result{};
	result.size = sizeof(result);
	check(get(handle, &result));
	return result;
}

} // namespace detail

// Owns a pool. The destructor retires its tenants and waits for their threads to leave, so the thread that runs it
// must be in none of them, or the program terminates.
class pool
{
public:
	// opts.size is filled in.
	explicit pool(xpfo_pool_opts opts = {})
	{
		xpfo_pool *made = nullptr;
		opts.size = sizeof(opts);
		check(xpfo_pool_create(&opts, &made));
		handle_.reset(made);
	}

	xpfo_pool *get() const noexcept { return handle_.get(); }
	operator xpfo_pool *() const noexcept { return get(); }

	xpfo_pool_stats stats() const { return detail::stats(xpfo_pool_get_stats, get()); }

private:
	std::unique_ptr<xpfo_pool, detail::deleter> handle_;
};

// Owns a tenant. The destructor waits as the pool's does, and the two may run in either order.
class tenant
{
public:
	// opts.size is filled in.
	explicit tenant(xpfo_pool *parent, xpfo_tenant_opts opts = {})
	{
		xpfo_tenant *made = nullptr;
		opts.size = sizeof(opts);
		check(xpfo_tenant_create(parent, &opts, &made));
		handle_.reset(xpfo_tenant_ref(made));
	}

	tenant(xpfo_pool *parent, const char *name, std::size_t max_bytes = 0) : tenant(parent, named(name, max_bytes))
	{
	}

	xpfo_tenant *get() const noexcept { return handle_.get(); }
	operator xpfo_tenant *() const noexcept { return get(); }

	const char *name() const noexcept { return xpfo_tenant_name(get()); }
	xpfo_tenant_stats stats() const { return detail::stats(xpfo_tenant_get_stats, get()); }

private:
	static xpfo_tenant_opts named(const char *name, std::size_t max_bytes) noexcept
	{
		xpfo_tenant_opts opts{};
		opts.name = name;
		opts.max_bytes = max_bytes;
		return opts;
	}

	std::unique_ptr<xpfo_tenant, detail::deleter> handle_;
};

// Keeps the thread inside a tenant until the end of the scope.
class scoped_enter
{
public:
	[[nodiscard]] explicit scoped_enter(xpfo_tenant *target) { check(xpfo_enter(target)); }

	// A timeout of zero or less means try.
	[[nodiscard]] scoped_enter(xpfo_tenant *target, std::chrono::nanoseconds timeout)
	{
		check(xpfo_enter_timed(target,
		                       static_cast<unsigned long long>(std::max(timeout, timeout.zero()).count())));
	}

	scoped_enter(const scoped_enter &) = delete;
	scoped_enter &operator=(const scoped_enter &) = delete;
	~scoped_enter() { xpfo_leave(); }
};

// Makes the allocator hooks of <xpfo/hooks.h> use host memory until the end of the scope.
class host_scope
{
public:
	[[nodiscard]] host_scope() noexcept { xpfo_host_scope_begin(); }

	host_scope(const host_scope &) = delete;
	host_scope &operator=(const host_scope &) = delete;
	~host_scope() { xpfo_host_scope_end(); }
};

// One tenant's heap, for std::pmr containers. It throws std::bad_alloc at a cap, and std::system_error with EPERM
// outside the tenant, where a container could not touch the block. It frees from anywhere, but most containers read
// their memory as they are destroyed, so destroy them inside.
//
// A container's own fields lie wherever the container does, and a short std::pmr::string keeps its text among them.
class memory_resource final : public std::pmr::memory_resource
{
public:
	explicit memory_resource(xpfo_tenant *owner) noexcept : owner_(xpfo_tenant_ref(owner)) {}

	memory_resource(const memory_resource &) = delete;
	memory_resource &operator=(const memory_resource &) = delete;
	~memory_resource() override { xpfo_tenant_unref(owner_); }

private:
	void *do_allocate(std::size_t bytes, std::size_t alignment) override
	{
		if (xpfo_current() != owner_)
			throw std::system_error(EPERM, std::generic_category(),
			                        "the thread is not inside the resource's tenant");
		void *block = xpfo_aligned_alloc(alignment, bytes);
		if (block == nullptr)
			throw std::bad_alloc();
		return block;
	}

	void do_deallocate(void *block, std::size_t, std::size_t) override
	{
		if (xpfo_current() == owner_)
			xpfo_free(block);
		else
			detail::destroyed(xpfo_tenant_free(owner_, block));
	}

	// Containers copy between unequal resources, so no block moves into another tenant's container.
	bool do_is_equal(const std::pmr::memory_resource &other) const noexcept override { return this == &other; }

	xpfo_tenant *owner_;
};

} // namespace xpfo

#endif
