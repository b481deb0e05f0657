/* SPDX-License-Identifier: MIT */
/* Loads the library with dlopen, uses it and closes it, and checks that the process is left as it was. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xpfo/xpfo.h>

#include "require.h"

#define LOADED(function) ((__typeof__(function) *)find(#function))

static void *library;
static struct xpfo_tenant *tenant;
static pthread_barrier_t step;

static void *find(const char *name)
{
	void *symbol = dlsym(library, name);

	require(symbol != NULL, name);
	return symbol;
}

/* A lookup through the handle starts in the library, so it finds any allocator that the library brings. */
static void check_malloc_is_untouched(void)
{
	REQUIRE(LOADED(malloc) == malloc);
	REQUIRE(LOADED(free) == free);
}

/* Ignored is allowed, since a process inherits that. */
static void check_no_signal_is_handled(void)
{
	for (int number = 1; number < NSIG; number++) {
		struct sigaction action;

		if (sigaction(number, NULL, &action) == 0)
			REQUIRE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
	}
}

/* Starts before the dlopen, and exits inside a tenant after the dlclose: its destructor must still be there. */
static void *outlive_the_handle(void *unused)
{
	pthread_barrier_wait(&step);
	REQUIRE(LOADED(xpfo_enter)(tenant) == 0);
	char *block = LOADED(xpfo_malloc)(100);
	REQUIRE(block != NULL);
	memset(block, 'x', 100);
	LOADED(xpfo_free)(block);
	pthread_barrier_wait(&step);
	pthread_barrier_wait(&step);
	return unused;
}

/* So must the library's fork handlers. */
static void check_fork_works(void)
{
	int status;
	pid_t child = fork();

	if (child == 0)
		_exit(0);
	REQUIRE(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

int main(int argc, char **argv)
{
	struct xpfo_pool *pool;
	pthread_t thread;

	REQUIRE(argc == 2);
	REQUIRE(pthread_barrier_init(&step, NULL, 2) == 0);
	REQUIRE(pthread_create(&thread, NULL, outlive_the_handle, NULL) == 0);

	library = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
	require(library != NULL, library ? "" : dlerror());
	REQUIRE(LOADED(xpfo_pool_create)(NULL, &pool) == 0);
	REQUIRE(LOADED(xpfo_tenant_create)(pool, NULL, &tenant) == 0);
	REQUIRE(LOADED(xpfo_tenant_set_hot)(tenant, true) == 0); /* starts the background thread */
	pthread_barrier_wait(&step);
	pthread_barrier_wait(&step);
	check_malloc_is_untouched();
	check_no_signal_is_handled();

	REQUIRE(dlclose(library) == 0);
	pthread_barrier_wait(&step);
	REQUIRE(pthread_join(thread, NULL) == 0);
	check_fork_works();

	library = dlopen(argv[1], RTLD_NOW);
	REQUIRE(library != NULL);
	REQUIRE(LOADED(xpfo_pool_destroy)(pool) == 0);
	REQUIRE(dlclose(library) == 0);
	return 0;
}
