/* SPDX-License-Identifier: MIT */
/* libxpfo-jemalloc: jemalloc arenas on tenants' pages, built on the public interface alone. */
#include <xpfo/jemalloc.h>

#include <errno.h>
#include <jemalloc/jemalloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

/* So many threads at a time hold a seat, which is their place in every arena's table of caches. */
#define SEATS 256

/* Threads without a seat, and arenas past jemalloc's limit on caches, do without a cache. */
enum {
	SEAT_UNASKED = 0,
	SEAT_NONE = SEATS + 1,
};

/* The bits of mallocx()'s flags that name neither an arena nor a cache. */
#define CALLER_FLAGS (MALLOCX_ZERO | MALLOCX_LG_ALIGN(63))

/* Each arena remembers so many pieces of address space, no larger than a page, that it found to be its tenant's. */
#define KNOWN 1024
#define KNOWN_SHIFT 12

struct xpfo_arena {
	extent_hooks_t hooks; /* first: jemalloc hands this pointer to each hook */
	struct xpfo_tenant *tenant;
	unsigned index;
	bool inherited; /* through fork, so the pages are gone */
	LIST_ENTRY(xpfo_arena) link;
	int route[SEAT_NONE + 1];      /* by seat: flags that name the arena and a cache, or 0 before the first use */
	atomic_uintptr_t known[KNOWN]; /* tags, or 0; forgotten before their pages are freed */
};

/* Guards the rest. Once fork takes it, no other holder allocates or calls libxpfo, so the order is free. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, xpfo_arena) arenas;
static bool seat_taken[SEATS + 1];

static pthread_key_t seat_key;
static _Thread_local unsigned seat __attribute__((tls_model("initial-exec")));

static _Noreturn void die(const char *why)
{
	fprintf(stderr, "xpfo: %s\n", why);
	abort();
}

static uintptr_t tag_of(const void *addr)
{
	return ((uintptr_t)addr >> KNOWN_SHIFT) + 1;
}

/* == Extent hooks: true and NULL mean failure == */

static bool extent_free(extent_hooks_t *hooks, void *addr, size_t len, bool committed, unsigned index)
{
	struct xpfo_arena *arena = (struct xpfo_arena *)hooks;
	(void)committed, (void)index;

	if (arena->inherited || len == 0)
		return false;
	for (size_t i = 0; i < len >> KNOWN_SHIFT && i < KNOWN; i++)
		atomic_store_explicit(&arena->known[(tag_of(addr) + i) % KNOWN], 0, memory_order_relaxed);

	int err = xpfo_pages_free(arena->tenant, addr, len);
	/* The addresses may be another arena's by now, and jemalloc has one table of addresses for all. */
	if (err == -ESTALE)
		die("a tenant was destroyed before its jemalloc arena");
	return err != 0;
}

static void *extent_alloc(extent_hooks_t *hooks, void *wanted, size_t len, size_t alignment, bool *zero, bool *commit,
                          unsigned index)
{
	struct xpfo_arena *arena = (struct xpfo_arena *)hooks;
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	size_t slack = alignment > page ? alignment - page : 0;
	void *pages;

	/*
	 * jemalloc first asks for ever larger uncommitted reserves, under a lock that fork takes after libxpfo's.
	 * Refused, it asks again for just what it needs, with no lock held: no deadlock, and no waste of the cap.
	 */
	if (wanted || !*commit || arena->inherited)
		return NULL;
	if (len > SIZE_MAX - slack || xpfo_pages_alloc(arena->tenant, len + slack, &pages) != 0)
		return NULL;

	/* Slack that cannot be freed stays the tenant's until it is destroyed. */
	size_t head = -(uintptr_t)pages & (alignment - 1);
	char *addr = (char *)pages + head;
	extent_free(hooks, pages, head, true, index);
	extent_free(hooks, addr + len, slack - head, true, index);
	*zero = true;
	return addr;
}

static void extent_destroy(extent_hooks_t *hooks, void *addr, size_t len, bool committed, unsigned index)
{
	extent_free(hooks, addr, len, committed, index);
}

/* For pages that could not be freed, such as those under a kmap. */
static bool extent_purge(extent_hooks_t *hooks, void *addr, size_t size, size_t offset, size_t len, unsigned index)
{
	(void)size, (void)index;
	return xpfo_pages_discard(((struct xpfo_arena *)hooks)->tenant, (char *)addr + offset, len) != 0;
}

/* libxpfo frees any run of pages, however it was allocated, so splitting and merging take no work. */
static bool extent_split(extent_hooks_t *hooks, void *addr, size_t len, size_t len_a, size_t len_b, bool committed,
                         unsigned index)
{
	(void)hooks, (void)addr, (void)len, (void)len_a, (void)len_b, (void)committed, (void)index;
	return false;
}

static bool extent_merge(extent_hooks_t *hooks, void *a, size_t len_a, void *b, size_t len_b, bool committed,
                         unsigned index)
{
	(void)hooks, (void)a, (void)len_a, (void)b, (void)len_b, (void)committed, (void)index;
	return false;
}

/* == Controls == */

static int arena_control(const struct xpfo_arena *arena, const char *verb)
{
	char name[48];

	snprintf(name, sizeof(name), "arena.%u.%s", arena->index, verb);
	return -mallctl(name, NULL, NULL, NULL, 0);
}

/* Applies a control to the cache that a route names, if it names one. */
static void cache_control(const struct xpfo_arena *arena, int route, const char *name)
{
	int cache_flag = route & ~MALLOCX_ARENA(arena->index);
	if (route == 0 || cache_flag == MALLOCX_TCACHE_NONE)
		return;

	unsigned cache = (unsigned)((cache_flag - MALLOCX_TCACHE(0)) / (MALLOCX_TCACHE(1) - MALLOCX_TCACHE(0)));
	/* It fails only for a wrong name or size. */
	mallctl(name, NULL, NULL, &cache, sizeof(cache));
}

/* == Threads and fork == */

static void take_lock(void)
{
	pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
	pthread_mutex_unlock(&lock);
}

/* The next thread in this seat finds its caches, each still with the blocks of one arena. */
static void leave_seat(void *taken)
{
	seat = SEAT_NONE;
	take_lock();
	*(bool *)taken = false;
	drop_lock();
}

static unsigned take_seat(void)
{
	unsigned found = 1;

	take_lock();
	while (found <= SEATS && seat_taken[found])
		found++;
	if (found <= SEATS)
		seat_taken[found] = true;
	drop_lock();

	if (found <= SEATS && pthread_setspecific(seat_key, &seat_taken[found]) != 0) {
		leave_seat(&seat_taken[found]);
		return SEAT_NONE;
	}
	return found;
}

/*
 * The child has none of the tenants' pages and may map other things in their place. A later purge of an inherited
 * arena would strike those addresses from jemalloc's table, so make it forget its unused pages now.
 */
static void after_fork_in_child(void)
{
	struct xpfo_arena *arena;

	while ((arena = LIST_FIRST(&arenas))) {
		LIST_REMOVE(arena, link);
		arena->inherited = true;
		arena_control(arena, "purge");
	}
	drop_lock();
}

static bool set_up(void)
{
	static bool done;

	/* This starts jemalloc, so that its own fork handlers come first and the child can call it from ours. */
	dallocx(mallocx(1, 0), 0);

	take_lock();
	if (!done && pthread_key_create(&seat_key, leave_seat) == 0) {
		done = pthread_atfork(take_lock, drop_lock, after_fork_in_child) == 0;
		if (!done)
			pthread_key_delete(seat_key);
	}
	bool ready = done;
	drop_lock();
	return ready;
}

static __attribute__((noinline)) int make_route(struct xpfo_arena *arena)
{
	if (seat == SEAT_UNASKED)
		seat = take_seat();

	int *route = &arena->route[seat];
	if (*route == 0) {
		unsigned cache;
		size_t size = sizeof(cache);
		bool cached = mallctl("tcache.create", &cache, &size, NULL, 0) == 0;

		*route = MALLOCX_ARENA(arena->index) | (cached ? MALLOCX_TCACHE(cache) : MALLOCX_TCACHE_NONE);
	}
	return *route;
}

/* The flags that lead this thread to the arena, through a cache that no other arena or thread uses. */
static inline int route_to(struct xpfo_arena *arena)
{
	int route = arena->route[seat];

	return route ? route : make_route(arena);
}

/* == Arenas == */

int xpfo_arena_create(struct xpfo_tenant *tenant, struct xpfo_arena **out)
{
	struct xpfo_tenant_stats stats = {.size = sizeof(stats)};

	int err = out ? xpfo_tenant_get_stats(tenant, &stats) : -EINVAL;
	if (err)
		return err;
	struct xpfo_arena *arena = set_up() ? calloc(1, sizeof(*arena)) : NULL;
	if (!arena)
		return -ENOMEM;

	arena->tenant = tenant;
	arena->hooks = (extent_hooks_t){
		.alloc = extent_alloc,
		.dalloc = extent_free,
		.destroy = extent_destroy,
		.purge_forced = extent_purge,
		.split = extent_split,
		.merge = extent_merge,
	};

	/* jemalloc's arena_config_t. Plain "arenas.create" would put the metadata in the tenant, where fork faults. */
	struct {
		extent_hooks_t *hooks;
		bool metadata_use_hooks;
	} config = {&arena->hooks, false};
	size_t size = sizeof(arena->index);
	err = mallctl("experimental.arenas_create_ext", &arena->index, &size, &config, sizeof(config));
	if (err) {
		free(arena);
		return err == ENOENT ? -EOPNOTSUPP : -err;
	}

	xpfo_tenant_ref(tenant);
	arena->route[SEAT_NONE] = MALLOCX_ARENA(arena->index) | MALLOCX_TCACHE_NONE;
	take_lock();
	LIST_INSERT_HEAD(&arenas, arena, link);
	drop_lock();
	*out = arena;
	return 0;
}

int xpfo_arena_destroy(struct xpfo_arena *arena)
{
	if (!arena)
		return 0;
	if (arena->inherited)
		return -ESTALE;

	for (unsigned i = 1; i <= SEATS; i++) {
		cache_control(arena, arena->route[i], "tcache.destroy");
		arena->route[i] = 0;
	}

	/* Off the list first: jemalloc may give the index to a new arena as soon as this one is gone. */
	take_lock();
	LIST_REMOVE(arena, link);
	drop_lock();
	if (arena_control(arena, "destroy") != 0) {
		take_lock();
		LIST_INSERT_HEAD(&arenas, arena, link);
		drop_lock();
		return -EBUSY;
	}

	xpfo_tenant_unref(arena->tenant);
	free(arena);
	return 0;
}

int xpfo_arena_purge(struct xpfo_arena *arena)
{
	if (!arena)
		return -EINVAL;
	if (arena->inherited)
		return -ESTALE;

	cache_control(arena, arena->route[seat], "tcache.flush");
	return arena_control(arena, "purge");
}

unsigned xpfo_arena_index(const struct xpfo_arena *arena)
{
	return arena->index;
}

/* == Blocks == */

static void *refuse(int error)
{
	errno = error;
	return NULL;
}

/* Unused pages count towards the cap, so an allocation that met it gets a second try without them. */
static __attribute__((noinline)) void *purge_and_retry(struct xpfo_arena *arena, void *ptr, size_t size, int flags)
{
	void *block = NULL;

	if (xpfo_arena_purge(arena) == 0)
		block = ptr ? rallocx(ptr, size, flags) : mallocx(size, flags);
	return block ? block : refuse(ENOMEM);
}

/* A foreign block in this arena's cache would come back from its next allocation. */
static inline void check_owner(struct xpfo_arena *arena, const void *ptr)
{
	atomic_uintptr_t *known = &arena->known[tag_of(ptr) % KNOWN];

	/* xpfo_owner() costs more than jemalloc's whole free. */
	if (atomic_load_explicit(known, memory_order_relaxed) == tag_of(ptr))
		return;
	if (xpfo_owner(ptr) != arena->tenant)
		die("a jemalloc arena was handed a block that is not its tenant's");
	atomic_store_explicit(known, tag_of(ptr), memory_order_relaxed);
}

void *xpfo_arena_malloc(struct xpfo_arena *arena, size_t size, int flags)
{
	if ((flags & MALLOCX_ZERO) && xpfo_current() != arena->tenant)
		return refuse(EPERM);

	size = size ? size : 1;
	flags = (flags & CALLER_FLAGS) | route_to(arena);
	void *block = mallocx(size, flags);
	return block ? block : purge_and_retry(arena, NULL, size, flags);
}

void *xpfo_arena_realloc(struct xpfo_arena *arena, void *ptr, size_t size, int flags)
{
	if (!ptr)
		return xpfo_arena_malloc(arena, size, flags);
	if (size == 0) {
		xpfo_arena_free(arena, ptr);
		return NULL;
	}
	check_owner(arena, ptr);
	if (xpfo_current() != arena->tenant)
		return refuse(EPERM);

	flags = (flags & CALLER_FLAGS) | route_to(arena);
	void *block = rallocx(ptr, size, flags);
	return block ? block : purge_and_retry(arena, ptr, size, flags);
}

void xpfo_arena_free(struct xpfo_arena *arena, void *ptr)
{
	if (!ptr)
		return;
	check_owner(arena, ptr);
	dallocx(ptr, route_to(arena));
}
