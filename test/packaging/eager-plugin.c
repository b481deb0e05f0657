/* SPDX-License-Identifier: MIT */
/* A plugin whose constructor, which holds the loader's lock, waits for a thread that creates the first pool. */
#include <pthread.h>
#include <xpfo/xpfo.h>

int plugin_run(void);

static int result = 1;

static void *create_pool(void *unused)
{
	struct xpfo_pool *pool;

	result = xpfo_pool_create(NULL, &pool) || xpfo_pool_destroy(pool);
	return unused;
}

static __attribute__((constructor)) void start(void)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, create_pool, NULL) == 0)
		pthread_join(thread, NULL);
}

int plugin_run(void)
{
	return result;
}
