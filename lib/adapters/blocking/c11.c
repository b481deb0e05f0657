/* SPDX-License-Identifier: MIT */
/* <threads.h>. glibc's types are those of <pthread.h>, but its functions would bypass the wrappers. */
#include <threads.h>

#include "adapters/blocking/libc.h"

static int to_c11(int err)
{
	switch (err) {
	case 0:
		return thrd_success;
	case ETIMEDOUT:
		return thrd_timedout;
	case ENOMEM:
		return thrd_nomem;
	default:
		return err == EBUSY ? thrd_busy : thrd_error;
	}
}

WRAPPER int mtx_lock(mtx_t *mutex)
{
	return to_c11(pthread_mutex_lock((pthread_mutex_t *)mutex));
}

WRAPPER int mtx_timedlock(mtx_t *mutex, const struct timespec *at)
{
	return to_c11(pthread_mutex_timedlock((pthread_mutex_t *)mutex, at));
}

WRAPPER int mtx_unlock(mtx_t *mutex)
{
	return to_c11(pthread_mutex_unlock((pthread_mutex_t *)mutex));
}

WRAPPER int cnd_wait(cnd_t *cond, mtx_t *mutex)
{
	return to_c11(pthread_cond_wait((pthread_cond_t *)cond, (pthread_mutex_t *)mutex));
}

WRAPPER int cnd_timedwait(cnd_t *cond, mtx_t *mutex, const struct timespec *at)
{
	return to_c11(pthread_cond_timedwait((pthread_cond_t *)cond, (pthread_mutex_t *)mutex, at));
}

WRAPPER int cnd_signal(cnd_t *cond)
{
	return to_c11(pthread_cond_signal((pthread_cond_t *)cond));
}

WRAPPER int cnd_broadcast(cnd_t *cond)
{
	return to_c11(pthread_cond_broadcast((pthread_cond_t *)cond));
}

WRAPPER void call_once(once_flag *once, void (*routine)(void))
{
	pthread_once(&once->__data, routine);
}

WRAPPER int thrd_join(thrd_t thread, int *result)
{
	void *value = NULL;
	int err = pthread_join(thread, &value);

	if (!err && result)
		*result = (int)(intptr_t)value;
	return to_c11(err);
}

WRAPPER int thrd_sleep(const struct timespec *time, struct timespec *left)
{
	int err = clock_nanosleep(CLOCK_REALTIME, 0, time, left);

	return err == EINTR ? -1 : err ? -2 : 0;
}

WRAPPER void thrd_yield(void)
{
	sched_yield();
}
