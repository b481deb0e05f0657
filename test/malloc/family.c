/* SPDX-License-Identifier: MIT */
/* The malloc family: which side a block is on, and what happens when it is passed in from another. */
#include <dlfcn.h>
#include <malloc.h>

#include "shared.h"

static void allocate_in_every_way(void *unused)
{
	size_t page = getpagesize(), uneven = 48;
	void *posix = NULL;

	(void)unused;
	EXPECT(!posix_memalign(&posix, 256, 100));

	const struct {
		void *block;
		size_t alignment;
	} made[] = {
		{malloc(100), 16},
		{calloc(10, 10), 16},
		{realloc(NULL, 100), 16},
		{malloc(MIB), 16},
		{reallocarray(NULL, 10, 10), 16},
		{posix, 256},
		{memalign(uneven, 100), 64},
		{aligned_alloc(128, 128), 128},
		{valloc(100), page},
		{pvalloc(100), page},
		{xpfo_hook_malloc(100), 16},
	};

	for (size_t i = 0; i < sizeof(made) / sizeof(*made); i++) {
		EXPECT(made[i].block && xpfo_owner(made[i].block) == xpfo_current());
		EXPECT((uintptr_t)made[i].block % made[i].alignment == 0 && malloc_usable_size(made[i].block) >= 100);
		free(made[i].block);
	}

	volatile size_t most = SIZE_MAX;

	EXPECT(!malloc(most) && errno == ENOMEM && !calloc(most, 2) && !reallocarray(NULL, most, 2) && !pvalloc(most));
	EXPECT(posix_memalign(&posix, 24, 1) == EINVAL && posix_memalign(&posix, 64, most) == ENOMEM);
	EXPECT(!memalign(most, 1) && errno == EINVAL);
	free(NULL);
}

CASE(blocks_come_from_where_the_thread_is, 0)
{
	IN(alice, allocate_in_every_way, NULL);
	EXPECT(stats_of(alice).heap_bytes == 0);
	allocate_in_every_way(NULL);
}

CASE(outside_blocks_are_the_programs_own_allocators, 0)
{
	int (*mallctl)(const char *, void *, size_t *, void *, size_t) = dlsym(RTLD_DEFAULT, "mallctl");
	uint64_t *by_jemalloc = NULL;

	EXPECT(!mallctl || !mallctl("thread.allocatedp", (void *)&by_jemalloc, &(size_t){sizeof(void *)}, NULL, 0));

	uint64_t before = mallctl ? *by_jemalloc : mallinfo2().uordblks;

	EXPECT(malloc(64 * KIB));
	EXPECT((mallctl ? *by_jemalloc : mallinfo2().uordblks) >= before + 64 * KIB);
}

CASE_INSIDE(a_full_tenant_does_not_spill)
{
	char *text;

	EXPECT(!xpfo_tenant_set_cap(alice, 64 * KIB));
	EXPECT(!malloc(MIB) && errno == ENOMEM);
	EXPECT(asprintf(&text, "%1000000d", 1) == -1 && errno == ENOMEM);
}

CASE_INSIDE(a_host_scope_gives_host_memory_and_blocks_keep_their_side)
{
	void *own = malloc(10);

	xpfo_host_scope_begin();

	void *shared = malloc(10);

	EXPECT(is_hosts(shared) && is_hosts(strdup("text")) && is_mine(realloc(own, MIB)));
	xpfo_host_scope_end();
	EXPECT(is_hosts(realloc(shared, MIB)));
}

/* Past the bytes that an allocator takes for itself in a free block. */
#define OFFSET 64

static void fill(void *block)
{
	write_secret((char *)block + OFFSET);
}

static void fill_move_and_free(void *block)
{
	fill(block);

	char *moved = realloc(block, 100 * KIB);

	EXPECT(moved && is_secret(moved + OFFSET));
	free(moved);
}

CASE(host_blocks_that_are_moved_or_freed_inside_are_wiped, 0)
{
	void *block = malloc(200);

	IN(alice, fill_move_and_free, block);
	EXPECT(copies_in_host_memory() == 0);
	/* The same search finds a block that is freed outside. */
	IN(alice, fill, block = malloc(200));
	free(block);
	EXPECT(copies_in_host_memory() == 1);
}

static void make(void *out)
{
	*(void **)out = malloc(100);
}

static void grow(void *block)
{
	EXPECT(realloc(block, 200));
}

CASE(a_tenants_block_can_be_freed_from_anywhere, 0)
{
	void *blocks[3];

	for (int i = 0; i < 3; i++)
		IN(alice, make, (void *)&blocks[i]);

	size_t all = stats_of(alice).heap_bytes;

	errno = EDOM;
	free(blocks[0]);
	EXPECT(errno == EDOM);
	IN(bob, free, blocks[1]);
	EXPECT(all && stats_of(alice).heap_bytes == all / 3);
	EXPECT(!xpfo_tenant_destroy(alice));
	free(blocks[2]);
	rebuild();
	free(blocks[2]);
}

CASE(a_child_may_free_its_parents_tenants_block, 0)
{
	void *block;
	int status = -1;

	IN(alice, make, (void *)&block);

	pid_t child = fork();

	if (!child) {
		free(block);
		_exit(0);
	}
	EXPECT(waitpid(child, &status, 0) == child && status == 0 && stats_of(alice).heap_bytes);
}

static void free_twice_from_outside(void)
{
	void *block;

	IN(alice, make, (void *)&block);
	free(block);
	free(block);
}

CASE(misuse_is_still_caught, 0)
{
	void *block;

	IN(alice, make, (void *)&block);
	EXPECT(ends_with(XPFO_FAULT_MISUSE, 0, 0, grow, block) && strstr(fault.message, "cross-tenant"));
	IN(alice, free, block);
	EXPECT(call(alice, 0, 0, free, block) == -EFAULT && strstr(fault.message, "double free"));
	EXPECT(fatal_signal_of(free_twice_from_outside) == SIGABRT);
}

static void churn(void *unused)
{
	(void)unused;
	for (size_t i = 0;; i++) {
		free(malloc(i % 40000));
		xpfo_host_scope_begin();
		free(realloc(malloc(5000), 40000));
		xpfo_host_scope_end();
	}
}

static void recurse_and_allocate(void *unused) // NOLINT(misc-no-recursion)
{
	xpfo_host_scope_begin();
	free(malloc(5000));
	if (xpfo_current())
		recurse_and_allocate(unused);
}

static void *idle(void *unused)
{
	pause();
	return unused;
}

CASE(an_abandoned_call_leaves_no_lock_and_no_scope, 0)
{
	/* With one thread, glibc's allocator takes no locks. */
	start_thread(idle, NULL);
	for (int i = 0; i < 25; i++)
		EXPECT(ends_with(XPFO_FAULT_TIMEOUT, 0, MS, churn, NULL));
	EXPECT(ends_with(XPFO_FAULT_STACK, 0, 0, recurse_and_allocate, NULL));
	IN(alice, allocate_in_every_way, NULL);
	allocate_in_every_way(NULL);
}

static int initialised, cleaned;

static void count_one(void *counter)
{
	++*(int *)counter;
}

static void initialise_with_a_clean_up(void)
{
	initialised++;
	EXPECT(!xpfo_cleanup_push(count_one, &cleaned));
}

static void initialise_and_crash(void *once)
{
	pthread_once(once, initialise_with_a_clean_up);
	abort();
}

CASE(an_initialiser_may_leave_a_clean_up, 0)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	for (int i = 0; i < 2; i++)
		EXPECT(ends_with(XPFO_FAULT_CRASH, XPFO_CALL_CONTAIN_ALL, 0, initialise_and_crash, &once));
	EXPECT(initialised == 1 && cleaned == 1);
}

CASE_INSIDE(a_child_of_fork_allocates_from_its_host)
{
	int status = -1;

	free(malloc(100));

	pid_t child = fork();

	if (!child) {
		allocate_in_every_way(NULL);
		_exit(0);
	}
	EXPECT(waitpid(child, &status, 0) == child && status == 0 && is_mine(malloc(100)));
}

/* It starts the pool's thread, sorts the directory and grows the records, all from inside. */
static void use_libxpfo(void *out)
{
	struct xpfo_tenant **made = (struct xpfo_tenant **)out;

	for (int i = 0; i < 100; i++)
		*made = make_tenant(0, 0);
	EXPECT(!xpfo_tenant_set_hot(*made, true));
}

CASE(libxpfos_own_memory_and_threads_are_the_hosts, 0)
{
	struct xpfo_tenant *made;

	IN(alice, use_libxpfo, (void *)&made);
	EXPECT(stats_of(alice).heap_bytes == 0 && !xpfo_tenant_destroy(alice));
	IN(made, allocate_in_every_way, NULL);
}

static void *call_plugin(const char *file, const char *name)
{
	void *plugin = dlopen(file, RTLD_NOW);
	void *(*fn)(void) = plugin ? (void *(*)(void))dlsym(plugin, name) : NULL;

	EXPECT(fn);
	return fn();
}

CASE_INSIDE(a_named_library_is_exempt)
{
	EXPECT(xpfo_malloc_exempt("") == -EINVAL && xpfo_malloc_exempt("lib/plugin") == -EINVAL);
	EXPECT(!xpfo_malloc_exempt("libplug") && is_mine(call_plugin("libplugin.so", "plugin_make")));
	EXPECT(!xpfo_malloc_exempt("libplugin") && is_hosts(call_plugin("libplugin.so", "plugin_make")));
	EXPECT(is_hosts(call_plugin("libplugin.so", "plugin_copy")) && is_mine(malloc(1)));
	EXPECT(is_mine(call_plugin("libplugin-cxx.so", "plugin_make")));
}

CASE_INSIDE(an_exemption_covers_what_libstdcxx_does_for_the_library)
{
	char *(*demangle)(const char *, char *, size_t *, int *) = dlsym(RTLD_DEFAULT, "__cxa_demangle");

	EXPECT(!xpfo_malloc_exempt("libplugin-cxx.so") && is_hosts(call_plugin("libplugin-cxx.so", "plugin_make")));
	EXPECT(is_hosts(call_plugin("libplugin-cxx.so", "plugin_copy")) && is_mine(demangle("i", NULL, NULL, NULL)));
}

CASE_FIRST_USE(dlopen_keeps_its_callers_path_and_constructs_in_the_host)
{
	void *plugin = dlopen("libplugin.so", RTLD_NOW);

	EXPECT(plugin && is_hosts(*(void **)dlsym(plugin, "plugin_state")));
	EXPECT(dlopen("$ORIGIN/libplugin.so", RTLD_NOW) == plugin && !dlclose(plugin));
	EXPECT(!dlopen("libnone.so", RTLD_NOW) && strstr(dlerror(), "libnone.so"));
	EXPECT(dlopen("libm.so.6", RTLD_NOW) && dlopen(NULL, RTLD_NOW));
}

CASE(dlopen_from_outside_keeps_its_callers_path, 0)
{
	EXPECT(dlopen("libplugin.so", RTLD_NOW));
}
