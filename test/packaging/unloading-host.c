/* SPDX-License-Identifier: MIT */
/* Runs a plugin in a thread and closes it, then forks and lets the thread exit. It knows nothing of libxpfo. */
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "require.h"

static pthread_barrier_t step;

static void *outlive_the_plugin(void *plugin)
{
	int (*run)(void) = (int (*)(void))dlsym(plugin, "plugin_run");

	REQUIRE(run && run() == 0);
	pthread_barrier_wait(&step);
	pthread_barrier_wait(&step);
	return NULL;
}

static void *load(const char *path)
{
	void *plugin = dlopen(path, RTLD_NOW);

	require(plugin != NULL, plugin ? "" : dlerror());
	return plugin;
}

int main(int argc, char **argv)
{
	pthread_t thread;
	int status;

	/* A plugin that has not used the library can still be unloaded. */
	REQUIRE(argc == 2);
	REQUIRE(dlclose(load(argv[1])) == 0);
	REQUIRE(dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD) == NULL);

	void *plugin = load(argv[1]);

	REQUIRE(pthread_barrier_init(&step, NULL, 2) == 0);
	REQUIRE(pthread_create(&thread, NULL, outlive_the_plugin, plugin) == 0);
	pthread_barrier_wait(&step);
	REQUIRE(dlclose(plugin) == 0);

	pid_t child = fork();

	if (child == 0)
		_exit(0);
	REQUIRE(child > 0 && waitpid(child, &status, 0) == child && status == 0);
	pthread_barrier_wait(&step);
	REQUIRE(pthread_join(thread, NULL) == 0);
	return 0;
}
