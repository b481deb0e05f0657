/* SPDX-License-Identifier: MIT */
/* The C declarations of <xpfo/xpfo.h> as release 0.1.0 had them. Never change them. */
#ifndef XPFO_XPFO_H
#define XPFO_XPFO_H
#include <stdbool.h>
#include <stddef.h>
#define XPFO_API __attribute__((visibility("default")))
#define XPFO_MUST_USE __attribute__((warn_unused_result))
#define XPFO_FOREVER (~0ULL)
#define XPFO_NAME_MAX 255
#define XPFO_KMAP_MAX 4096
struct xpfo_pool;
struct xpfo_tenant;
XPFO_API const char *xpfo_last_error(void);
enum xpfo_policy {
	XPFO_POLICY_BATCHED,
	XPFO_POLICY_STRICT,
	XPFO_POLICY_DEFERRED,
	XPFO_POLICY_BROADCAST,
	XPFO_POLICY_UNSAFE_NONE,
};
enum xpfo_exposure {
	XPFO_EXPOSURE_NONE,
	XPFO_EXPOSURE_DEADLINE,
	XPFO_EXPOSURE_UNBOUNDED,
};
enum xpfo_isolation {
	XPFO_ISOLATE_TENANTS,
	XPFO_ISOLATE_THREADS,
	XPFO_ISOLATE_CLOSED_ONLY,
};
enum xpfo_feature {
	XPFO_FEATURE_USERFAULTFD,
	XPFO_FEATURE_MEMBARRIER,
	XPFO_FEATURE_IO_URING,
	XPFO_FEATURE_HUGE_PAGES,
	XPFO_FEATURE_KEYS,
	XPFO_FEATURE_NUMA,
};
XPFO_API const char *xpfo_policy_name(enum xpfo_policy policy);
XPFO_API XPFO_MUST_USE int xpfo_policy_find(const char *name, enum xpfo_policy *out);
XPFO_API enum xpfo_exposure xpfo_policy_exposure(enum xpfo_policy policy);
XPFO_API const char *xpfo_feature_name(enum xpfo_feature feature);
struct xpfo_pool_opts {
	size_t size;
	enum xpfo_policy policy;
	enum xpfo_isolation isolation;
	unsigned long long deadline_ns;
	size_t max_bytes;
	size_t hot_bytes;
	size_t ceiling_bytes;
	unsigned long long slice_ns;
	unsigned hot_tenants;
	unsigned broadcast_cpus;
	unsigned max_keys;
	unsigned disabled_features;
};
struct xpfo_pool_stats {
	size_t size;
	size_t tenants;
	size_t hot_tenants;
	size_t bytes;
	size_t tenant_bytes;
	size_t host_bytes;
	size_t cached_bytes;
	size_t huge_bytes;
	size_t padding_bytes;
	unsigned long long enters;
	unsigned long long opens;
	unsigned long long waits;
	unsigned long long wait_ns;
	unsigned long long max_wait_ns;
	unsigned long long cap_hits;
	unsigned long long revocations;
};
XPFO_API XPFO_MUST_USE int xpfo_pool_create(const struct xpfo_pool_opts *opts, struct xpfo_pool **out);
XPFO_API int xpfo_pool_destroy(struct xpfo_pool *pool);
XPFO_API int xpfo_sync(struct xpfo_pool *pool);
XPFO_API XPFO_MUST_USE int xpfo_pool_get_stats(struct xpfo_pool *pool, struct xpfo_pool_stats *stats);
XPFO_API int xpfo_pool_feature(struct xpfo_pool *pool, enum xpfo_feature feature, const char **why);
XPFO_API int xpfo_pool_foreach(struct xpfo_pool *pool, int (*visit)(struct xpfo_tenant *tenant, void *arg), void *arg);
enum xpfo_tenant_flags {
	XPFO_TENANT_WIPE = 1 << 0,
	XPFO_TENANT_LOCK = 1 << 1,
	XPFO_TENANT_ON_NODE = 1 << 2,
	XPFO_TENANT_LOCAL_NODE = 1 << 3,
};
struct xpfo_tenant_opts {
	size_t size;
	const char *name;
	size_t max_bytes;
	void *user;
	unsigned flags;
	unsigned node;
};
struct xpfo_tenant_stats {
	size_t size;
	size_t max_bytes;
	size_t bytes;
	size_t peak_bytes;
	size_t heap_bytes;
	size_t cached_bytes;
	size_t huge_bytes;
	size_t padding_bytes;
	unsigned long long enters;
	unsigned long long opens;
	unsigned long long waits;
	unsigned long long wait_ns;
	unsigned long long max_wait_ns;
	unsigned long long cap_hits;
	unsigned threads;
	unsigned waiters;
	unsigned heat;
	bool own_mappings;
	bool has_key;
	bool retired;
};
XPFO_API XPFO_MUST_USE int xpfo_tenant_create(struct xpfo_pool *pool, const struct xpfo_tenant_opts *opts,
                                              struct xpfo_tenant **out);
XPFO_API int xpfo_tenant_destroy(struct xpfo_tenant *tenant);
XPFO_API int xpfo_tenant_retire(struct xpfo_tenant *tenant, unsigned long long timeout_ns);
XPFO_API struct xpfo_tenant *xpfo_tenant_ref(struct xpfo_tenant *tenant);
XPFO_API void xpfo_tenant_unref(struct xpfo_tenant *tenant);
XPFO_API const char *xpfo_tenant_name(const struct xpfo_tenant *tenant);
XPFO_API void *xpfo_tenant_user(const struct xpfo_tenant *tenant);
XPFO_API void xpfo_tenant_set_user(struct xpfo_tenant *tenant, void *user);
XPFO_API int xpfo_tenant_set_cap(struct xpfo_tenant *tenant, size_t max_bytes);
XPFO_API XPFO_MUST_USE int xpfo_tenant_get_stats(struct xpfo_tenant *tenant, struct xpfo_tenant_stats *stats);
XPFO_API int xpfo_tenant_trim(struct xpfo_tenant *tenant);
XPFO_API int xpfo_tenant_set_hot(struct xpfo_tenant *tenant, bool hot);
XPFO_API int xpfo_tenant_wait_hot(struct xpfo_tenant *tenant, unsigned long long timeout_ns);
XPFO_API XPFO_MUST_USE int xpfo_enter(struct xpfo_tenant *tenant);
XPFO_API XPFO_MUST_USE int xpfo_enter_timed(struct xpfo_tenant *tenant, unsigned long long timeout_ns);
XPFO_API XPFO_MUST_USE int xpfo_switch(struct xpfo_tenant *tenant);
XPFO_API void xpfo_leave(void);
XPFO_API struct xpfo_tenant *xpfo_current(void);
XPFO_API bool xpfo_contended(void);
XPFO_API struct xpfo_tenant *xpfo_owner(const void *addr);
XPFO_API XPFO_MUST_USE void *xpfo_malloc(size_t size);
XPFO_API XPFO_MUST_USE void *xpfo_calloc(size_t count, size_t size);
XPFO_API XPFO_MUST_USE void *xpfo_realloc(void *ptr, size_t size);
XPFO_API XPFO_MUST_USE void *xpfo_aligned_alloc(size_t alignment, size_t size);
XPFO_API void xpfo_free(void *ptr);
XPFO_API size_t xpfo_usable_size(const void *ptr);
XPFO_API XPFO_MUST_USE int xpfo_tenant_malloc(struct xpfo_tenant *tenant, size_t size, void **out);
XPFO_API int xpfo_tenant_free(struct xpfo_tenant *tenant, void *ptr);
XPFO_API XPFO_MUST_USE int xpfo_pages_alloc(struct xpfo_tenant *tenant, size_t len, void **out);
XPFO_API int xpfo_pages_free(struct xpfo_tenant *tenant, void *addr, size_t len);
XPFO_API XPFO_MUST_USE int xpfo_pages_discard(struct xpfo_tenant *tenant, void *addr, size_t len);
XPFO_API XPFO_MUST_USE int xpfo_host_alloc(struct xpfo_pool *pool, size_t len, void **out);
XPFO_API int xpfo_host_free(struct xpfo_pool *pool, void *host, size_t len);
XPFO_API XPFO_MUST_USE int xpfo_give(struct xpfo_tenant *tenant, void *host, size_t len, void **out);
XPFO_API XPFO_MUST_USE int xpfo_take(struct xpfo_tenant *tenant, void *addr, size_t len, void **out);
XPFO_API void *xpfo_host_address(const void *addr);
XPFO_API XPFO_MUST_USE int xpfo_kmap(struct xpfo_tenant *tenant, void *addr, size_t len, void **out);
XPFO_API int xpfo_kunmap(struct xpfo_tenant *tenant, void *addr, size_t len);
XPFO_API XPFO_MUST_USE int xpfo_copy_from(struct xpfo_tenant *tenant, void *dst, const void *addr, size_t len);
XPFO_API XPFO_MUST_USE int xpfo_copy_to(struct xpfo_tenant *tenant, void *addr, const void *src, size_t len);
XPFO_API XPFO_MUST_USE int xpfo_write_protect(struct xpfo_tenant *tenant, void *addr, size_t len);
XPFO_API XPFO_MUST_USE int xpfo_write_unprotect(struct xpfo_tenant *tenant, void *addr, size_t len);
#endif
