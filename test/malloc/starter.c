/* SPDX-License-Identifier: MIT */
/* A program whose own malloc() passes calls on, so that xpfo-blocking cannot tell xpfo-malloc's waits by that. */
#include <dlfcn.h>

#include "shared.h"

__attribute__((visibility("default"))) void *malloc(size_t size)
{
	return (__extension__(void *(*)(size_t)) dlsym(RTLD_NEXT, "malloc"))(size);
}

static void *end_at_once(void *unused)
{
	return unused;
}

/* The new thread goes past the gate, which is safe only while its starter keeps the tenant open. */
CASE_INSIDE(a_starter_stays_inside_until_its_thread_is)
{
	for (int i = 0; i < 20; i++) {
		size_t before = stats_of(alice).enters;
		pthread_t thread = start_thread(end_at_once, NULL);

		EXPECT(stats_of(alice).enters == before + 1 && !pthread_join(thread, NULL));
	}
}
