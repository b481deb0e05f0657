/* SPDX-License-Identifier: MIT */
/* The functions that this library stands in front of. */
#pragma once

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "util/base.h"

/* Marks the definition of a function of libc's. */
#define WRAPPER __attribute__((visibility("default")))

/* The last two rows have no wrappers. A sanitizer that saw those calls would count a lock as taken twice. */
/* clang-format off */
#define FOR_EACH_WRAPPED(X) \
	X(read) X(readv) X(recv) X(recvfrom) X(recvmsg) X(recvmmsg) X(setsockopt) \
	X(write) X(writev) X(send) X(sendto) X(sendmsg) X(sendmmsg) \
	X(accept) X(accept4) X(connect) \
	X(poll) X(ppoll) X(select) X(pselect) X(epoll_wait) X(epoll_pwait) \
	X(nanosleep) X(clock_nanosleep) X(usleep) X(sleep) X(pause) X(sched_yield) \
	X(pthread_mutex_lock) X(pthread_mutex_timedlock) X(pthread_mutex_clocklock) X(pthread_mutex_unlock) \
	X(pthread_rwlock_rdlock) X(pthread_rwlock_timedrdlock) X(pthread_rwlock_clockrdlock) \
	X(pthread_rwlock_wrlock) X(pthread_rwlock_timedwrlock) X(pthread_rwlock_clockwrlock) \
	X(pthread_rwlock_unlock) X(pthread_spin_lock) X(pthread_barrier_wait) X(pthread_once) \
	X(pthread_cond_wait) X(pthread_cond_timedwait) X(pthread_cond_clockwait) \
	X(pthread_cond_signal) X(pthread_cond_broadcast) \
	X(sem_wait) X(sem_timedwait) X(sem_clockwait) X(sem_post) \
	X(flock) X(flockfile) X(ftrylockfile) X(funlockfile) X(syscall) \
	X(pthread_join) X(pthread_timedjoin_np) X(pthread_clockjoin_np) \
	X(wait) X(waitpid) X(wait3) X(wait4) X(waitid) \
	X(sigaction) X(signal) X(sysv_signal) \
	X(pthread_mutex_trylock) X(pthread_rwlock_tryrdlock) X(pthread_rwlock_trywrlock) X(pthread_spin_trylock) \
	X(sem_trywait) X(pthread_tryjoin_np)
/* clang-format on */

#define AS_INDEX(name) WRAPPED_##name,
enum wrapped {
	FOR_EACH_WRAPPED(AS_INDEX) WRAPPED_COUNT
};

extern HIDDEN _Atomic(void *) libc_functions[WRAPPED_COUNT];

/* For calls that come before this library's constructor. */
__attribute__((cold)) void *libc_find(enum wrapped which);

static inline void *libc_function(enum wrapped which)
{
	void *function = load_relaxed(&libc_functions[which]);

	return likely(function) ? function : libc_find(which);
}

/* The function that the wrapper of this name hides. */
#define LIBC(name) ((__typeof__(&(name)))libc_function(WRAPPED_##name))

/* Whether this is the start of a function of this library's, or of one that another has put in front of it. */
bool is_wrapper(const void *function);

/* Ends the process, as libc does when a _chk function finds a buffer too short. */
static inline void check_room(size_t wanted, size_t room)
{
	_Noreturn void __chk_fail(void);

	if (unlikely(wanted > room))
		__chk_fail();
}

/* Turns a result or -errno into what a function of libc's returns. After a success, errno is saved again. */
static inline long to_libc(long result, int saved)
{
	errno = result < 0 ? (int)-result : saved;
	return result < 0 ? -1 : result;
}

/* The reverse. */
static inline long from_libc(long result)
{
	return result < 0 ? -errno : result;
}
