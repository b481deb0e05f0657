/* SPDX-License-Identifier: MIT */
/*
 * The deferred policy, compiled so that it can run as on a CPU whose store buffer is slow.
 *
 * A real CPU may let a load pass an earlier store, but only for nanoseconds, so a missing barrier seldom shows. Here
 * a flag that a thread sets stays in its buffer until some time after its next load. As on x86, the buffer is emptied
 * by the thread's next store or read-modify-write, and by membarrier in any thread. Nothing else is reordered.
 */
#include <pthread.h>

#include "flush/policy.h"
#include "os/child.h"
#include "sabotage.h"

#define THREADS_MAX 64

bool stores_are_late;

/* A thread borrows a buffer for one flag, which is to become true. */
static struct buffer {
	bool borrowed;
	atomic_bool *flag;
} buffers[THREADS_MAX];
static pthread_mutex_t buffers_lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local struct buffer *my_buffer;

static void land(struct buffer *buffer)
{
	if (buffer->flag)
		store_relaxed(buffer->flag, true);
	buffer->flag = NULL;
}

void land_all_stores(void)
{
	pthread_mutex_lock(&buffers_lock);
	for (size_t i = 0; i < THREADS_MAX; i++)
		land(&buffers[i]);
	pthread_mutex_unlock(&buffers_lock);
}

static void land_my_store(void)
{
	if (!my_buffer)
		return;
	pthread_mutex_lock(&buffers_lock);
	land(my_buffer);
	my_buffer->borrowed = false;
	pthread_mutex_unlock(&buffers_lock);
	my_buffer = NULL;
}

static void store_late(atomic_bool *flag, bool value)
{
	land_my_store();
	if (stores_are_late && value) {
		pthread_mutex_lock(&buffers_lock);
		for (size_t i = 0; i < THREADS_MAX && !my_buffer; i++)
			if (!buffers[i].borrowed)
				*(my_buffer = &buffers[i]) = (struct buffer){true, flag};
		pthread_mutex_unlock(&buffers_lock);
	}
	if (!my_buffer)
		store_relaxed(flag, value);
}

static uintptr_t after_load(uintptr_t value)
{
	if (my_buffer)
		dawdle(4);
	land_my_store();
	return value;
}

/* Another thread may hold the lock at a fork. */
static void forget_buffers(void)
{
	buffers_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	for (size_t i = 0; i < THREADS_MAX; i++)
		buffers[i] = (struct buffer){0};
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_buffers);
}

#undef store_relaxed
#undef load_acquire
#undef atomic_fetch_add
#define store_relaxed(flag, value) store_late(flag, value)
#define load_acquire(p) after_load(atomic_load_explicit(p, memory_order_acquire))
#define atomic_fetch_add(p, n) (land_my_store(), atomic_fetch_add_explicit(p, n, memory_order_seq_cst))

#include "flush/deferred.c" /* NOLINT(bugprone-suspicious-include) */
