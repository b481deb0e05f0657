/* SPDX-License-Identifier: MIT */
/* A user's program, built with a sanitizer against a library that is not. Its argument picks a bug, or none. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xpfo/xpfo.h>

#define CHECK(condition) ((condition) ? (void)0 : give_up(#condition))
#define THREADS 4

static struct xpfo_pool *pool;
static struct xpfo_tenant *tenant;
static size_t page;

static _Noreturn void give_up(const char *what)
{
	fprintf(stderr, "failed: %s: %s\n", what, xpfo_last_error());
	_exit(3);
}

static volatile char *filled(size_t size)
{
	char *block = xpfo_malloc(size);

	CHECK(block);
	return memset(block, 1, size);
}

static void overflow(void)
{
	filled(32)[32] = 0;
}

static void overflow_by_one(void)
{
	filled(13)[13] = 0;
}

static void overflow_large(void)
{
	filled(16 * page)[16 * page] = 0;
}

static void underflow(void)
{
	filled(32);
	filled(32)[-1] = 0;
}

static void use_after_free_of(size_t size)
{
	volatile char *block = filled(size);

	xpfo_free((char *)block);
	filled(size);
	block[0] = 0;
}

static void use_after_free(void)
{
	use_after_free_of(40);
}

static void use_after_free_large(void)
{
	use_after_free_of(100000);
}

static void use_after_realloc(void)
{
	volatile char *block = filled(40);

	CHECK(xpfo_realloc((char *)block, 41));
	block[0] = 0;
}

static void copy_past_buffer(void)
{
	char *buffer = malloc(8);

	CHECK(!xpfo_copy_from(tenant, buffer, (char *)filled(64), 64));
	free(buffer);
}

static void *drop_blocks(void *unused)
{
	for (int i = 0; i < 100; i++) {
		void **holder = xpfo_malloc(sizeof(*holder));

		CHECK(holder);
		*holder = malloc(100);
		*(void *volatile *)holder = NULL;
	}
	return unused;
}

static void leak(void)
{
	drop_blocks(NULL);
}

static void *write_inside(void *block)
{
	CHECK(!xpfo_enter(tenant));
	/* Both threads are inside by now, so entering and leaving order nothing. */
	usleep(100000);
	*(volatile char *)block = 2;
	usleep(100000);
	xpfo_leave();
	return NULL;
}

static void race(void)
{
	char *block = (char *)filled(8);
	pthread_t other;

	CHECK(!pthread_create(&other, NULL, write_inside, block));
	usleep(50000);
	*(volatile char *)block = 3;
	CHECK(!pthread_join(other, NULL));
}

/* Passes blocks between threads through the tenant that they share. */
static void swap_blocks(unsigned *seed)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static char *slots[64];

	CHECK(!xpfo_enter(tenant));
	for (int i = 0; i < 200; i++) {
		size_t size = 1 + rand_r(seed) % (i % 50 ? 300 : 40000), slot = rand_r(seed) % 64;
		char *block = xpfo_realloc((char *)filled(size), 2 * size), *old;

		CHECK(block && block[size - 1] == 1);
		memset(block, 2, xpfo_usable_size(block));
		pthread_mutex_lock(&lock);
		old = slots[slot];
		slots[slot] = block;
		pthread_mutex_unlock(&lock);
		CHECK(!old || ++old[0] == 3);
		xpfo_free(old);
	}
	xpfo_leave();
}

/* Reuses frames that held freed and uninitialised blocks, through every view. */
static void live_one_life(void)
{
	struct xpfo_tenant *own;
	char *host, *pages, *given, *window, *junk = malloc(page), byte = 7;

	CHECK(junk && !xpfo_tenant_create(pool, NULL, &own) && !xpfo_host_alloc(pool, page, (void **)&host));
	CHECK(!host[1]++ && !xpfo_give(own, host, page, (void **)&given));
	CHECK(!xpfo_pages_alloc(own, 2 * page, (void **)&pages) && !xpfo_enter(own));
	CHECK(given[1] == 1 && !pages[0] && !pages[2 * page - 1]);
	memcpy(pages, junk, page);
	memcpy(given, junk, page);
	xpfo_free((char *)filled(100));
	CHECK(!xpfo_copy_to(own, pages, &byte, 1) && pages[0] == 7);
	CHECK(!xpfo_kmap(own, pages, page, (void **)&window) && window[0] == 7);
	window[1] = 8;
	CHECK(!xpfo_kunmap(own, pages, page) && pages[1] == 8);
	CHECK(!xpfo_write_protect(own, pages, page) && !xpfo_write_unprotect(own, pages, page));
	xpfo_leave();
	CHECK(!xpfo_take(own, pages, page, (void **)&host) && host[1] == 8 && !xpfo_host_free(pool, host, page));
	CHECK(!xpfo_tenant_destroy(own));
	free(junk);
}

static void *work(void *number)
{
	unsigned seed = (unsigned)(size_t)number;
	struct xpfo_pool_stats stats = {.size = sizeof(stats)};

	for (int round = 0; round < 10; round++) {
		swap_blocks(&seed);
		live_one_life();
		CHECK(!xpfo_pool_get_stats(pool, &stats));
	}
	return NULL;
}

/* Leaves the only pointers to malloc's blocks in a tenant that is closed at exit. */
static void *keep_pointers(void *unused)
{
	CHECK(!xpfo_enter(tenant));
	for (int i = 0; i < 100; i++) {
		void **holder = xpfo_malloc(sizeof(*holder));

		CHECK(holder);
		*holder = malloc(100);
	}
	return unused;
}

static void correct(void)
{
	pthread_t threads[THREADS];
	int status;

	xpfo_leave();
	for (size_t i = 0; i < THREADS; i++)
		CHECK(!pthread_create(&threads[i], NULL, work, (void *)i));
	for (size_t i = 0; i < THREADS; i++)
		CHECK(!pthread_join(threads[i], NULL));

	pid_t child = fork();

	/* LeakSanitizer always warns of the threads that a child lacks; its verdict is the exit status. */
	if (!child) {
		close(STDERR_FILENO);
		exit(0);
	}
	CHECK(waitpid(child, &status, 0) == child && !status);
	CHECK(!pthread_create(&threads[0], NULL, keep_pointers, NULL) && !pthread_join(threads[0], NULL));
}

int main(int argc, char **argv)
{
#define SCENE(name) {#name, name}
	static const struct {
		const char *name;
		void (*run)(void);
	} scenes[] = {
		SCENE(overflow),
		SCENE(overflow_by_one),
		SCENE(overflow_large),
		SCENE(underflow),
		SCENE(use_after_free),
		SCENE(use_after_free_large),
		SCENE(use_after_realloc),
		SCENE(copy_past_buffer),
		SCENE(leak),
		SCENE(race),
		SCENE(correct),
	};
	struct xpfo_pool_opts opts = {.size = sizeof(opts)};

	page = sysconf(_SC_PAGESIZE);
	CHECK(argc == 4 && !xpfo_policy_find(argv[2], &opts.policy));
	opts.isolation = strcmp(argv[3], "closed_only") ? XPFO_ISOLATE_TENANTS : XPFO_ISOLATE_CLOSED_ONLY;
	CHECK(!xpfo_pool_create(&opts, &pool) && !xpfo_tenant_create(pool, NULL, &tenant) && !xpfo_enter(tenant));
	for (size_t i = 0; i < sizeof(scenes) / sizeof(scenes[0]); i++) {
		if (!strcmp(argv[1], scenes[i].name)) {
			scenes[i].run();
			return 0;
		}
	}
	give_up("there is such a scene");
}
