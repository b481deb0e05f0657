/* SPDX-License-Identifier: MIT */
/* The wrappers. Each name here is also in meson.build, and all-wrapped checks that the library calls no other. */
#include "intercept.h"

#include <errno.h>
#include <liburing.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "frame/directory.h"

bool (*stays_open)(const void *addr);

static atomic_long blocks, mapped_bytes, threads, keys;
static _Thread_local long locks;

struct holdings holdings_now(void)
{
	return (struct holdings){blocks, mapped_bytes, threads, keys, locks};
}

struct holdings holdings_without_graves(void)
{
	for (struct reservations bare; (bare = directory_reservations()).count;)
		directory_unreserve(bare.first_deadline);
	return holdings_now();
}

/* Counting must not order the library's threads, or it would hide their races. */
static void count(atomic_long *counter, long change)
{
	atomic_fetch_add_explicit(counter, change, memory_order_relaxed);
}

#define DECLARE(type, name, params)                                                                                    \
	type __real_##name params;                                                                                     \
	type __wrap_##name params;                                                                                     \
	type __wrap_##name params

/* A call that fails with the value failure and ENOMEM. The last argument runs after a real call, and sees result. */
#define WRAP_AND(type, name, params, args, failure, can_fail_late, ...)                                                \
	DECLARE(type, name, params)                                                                                    \
	{                                                                                                              \
		enum verdict verdict = intercept(#name, can_fail_late);                                                \
		type result = verdict == FAIL ? (failure) : __real_##name args;                                        \
                                                                                                                       \
		if (verdict == PROCEED) {                                                                              \
			__VA_ARGS__;                                                                                   \
			return result;                                                                                 \
		}                                                                                                      \
		errno = ENOMEM;                                                                                        \
		return failure;                                                                                        \
	}

#define WRAP(type, name, params, args, failure) WRAP_AND(type, name, params, args, failure, false, )
#define WRAP_RANGED(name, params, args) WRAP_AND(int, name, params, args, -1, true, )
#define WRAP_ALLOCATOR(name, params, args, old)                                                                        \
	WRAP_AND(void *, name, params, args, NULL, false, count(&blocks, result && !(old)))

/* clang-format off */
WRAP_ALLOCATOR(malloc, (size_t size), (size), false)
WRAP_ALLOCATOR(calloc, (size_t n, size_t size), (n, size), false)
WRAP_ALLOCATOR(realloc, (void *old, size_t size), (old, size), old)
WRAP_ALLOCATOR(reallocarray, (void *old, size_t n, size_t size), (old, n, size), old)

WRAP_AND(void *, mmap64, (void *addr, size_t len, int prot, int flags, int fd, off_t offset),
	(addr, len, prot, flags, fd, offset), MAP_FAILED, false,
	count(&mapped_bytes, result == MAP_FAILED || flags & MAP_FIXED ? 0 : (long)len))
WRAP_AND(void *, mremap, (void *old, size_t had, size_t len, int flags, void *to), (old, had, len, flags, to),
	MAP_FAILED, false, count(&mapped_bytes, result == MAP_FAILED ? 0 : (long)(flags & MREMAP_FIXED ? -had : len - had)))
WRAP_AND(int, munmap, (void *addr, size_t len), (addr, len), -1, false, count(&mapped_bytes, result ? 0 : -(long)len))
WRAP_RANGED(mprotect, (void *addr, size_t len, int prot),
	(addr, prot == PROT_NONE && stays_open && stays_open(addr) ? 0 : len, prot))
WRAP_RANGED(pkey_mprotect, (void *addr, size_t len, int prot, int key), (addr, len, prot, key))
WRAP_RANGED(madvise, (void *addr, size_t len, int advice), (addr, len, advice))
WRAP_RANGED(ioctl, (int fd, unsigned long request, void *arg), (fd, request, arg))
WRAP(int, mincore, (void *addr, size_t len, unsigned char *out), (addr, len, out), -1)
WRAP(long, mbind, (void *addr, size_t len, int mode, const void *mask, size_t bits, unsigned flags),
	(addr, len, mode, mask, bits, flags), -1)
WRAP_AND(int, pkey_alloc, (unsigned flags, unsigned rights), (flags, rights), -1, false, count(&keys, result >= 0))

WRAP(int, memfd_create, (const char *name, unsigned flags), (name, flags), -1)
WRAP(int, ftruncate64, (int fd, off_t size), (fd, size), -1)
WRAP(int, fcntl64, (int fd, int command, long arg), (fd, command, arg), -1)
WRAP(off_t, lseek64, (int fd, off_t offset, int whence), (fd, offset, whence), -1)
WRAP(int, eventfd, (unsigned value, int flags), (value, flags), -1)
WRAP(int, timer_create, (clockid_t clock, struct sigevent *event, timer_t *timer), (clock, event, timer), -1)
WRAP(int, timer_settime, (timer_t timer, int flags, const struct itimerspec *to, struct itimerspec *old),
     (timer, flags, to, old), -1)
WRAP(int, timer_delete, (timer_t timer), (timer), -1)
WRAP(int, timerfd_create, (int clock, int flags), (clock, flags), -1)
WRAP(int, timerfd_settime, (int fd, int flags, const void *when, void *old), (fd, flags, when, old), -1)
WRAP(int, getsockopt, (int fd, int level, int name, void *value, socklen_t *size), (fd, level, name, value, size), -1)

WRAP(int, stat64, (const char *path, void *out), (path, out), -1)
WRAP(int, fstat64, (int fd, void *out), (fd, out), -1)
WRAP(int, getrusage, (int who, void *out), (who, out), -1)
WRAP(ssize_t, getdents64, (int fd, void *out, size_t len), (fd, out, len), -1)
WRAP(int, getrlimit64, (int resource, void *limit), (resource, limit), -1)
WRAP(int, getcpu, (unsigned *cpu, unsigned *node), (cpu, node), -1)
WRAP(int, sched_getcpu, (void), (), -1)
WRAP(int, prctl, (int option, long a, long b, long c, long d), (option, a, b, c, d), -1)

WRAP_AND(int, pthread_create, (pthread_t *thread, const pthread_attr_t *attr, void *(*run)(void *), void *arg),
	(thread, attr, run, arg), EAGAIN, false, count(&threads, !result))
WRAP(int, pthread_setname_np, (pthread_t thread, const char *name), (thread, name), ENOENT)
WRAP(int, pthread_setaffinity_np, (pthread_t thread, size_t size, const void *cpus), (thread, size, cpus), EINVAL)

#ifndef SANITIZED
WRAP(int, pthread_key_create, (pthread_key_t *key, void (*destroy)(void *)), (key, destroy), EAGAIN)
WRAP(int, pthread_setspecific, (pthread_key_t key, const void *value), (key, value), ENOMEM)
WRAP(int, pthread_atfork, (void (*before)(void), void (*parent)(void), void (*child)(void)), (before, parent, child),
	ENOMEM)
WRAP(int, dladdr1, (const void *addr, void *info, void **extra, int flags), (addr, info, extra, flags), 0)
WRAP(void *, dlopen, (const char *name, int flags), (name, flags), NULL)
WRAP(int, atexit, (void (*run)(void)), (run), -1)
WRAP(int, sigaction, (int sig, const struct sigaction *action, struct sigaction *old), (sig, action, old), -1)
WRAP(int, sigaltstack, (const stack_t *stack, stack_t *old), (stack, old), -1)
WRAP(int, sched_getaffinity, (pid_t thread, size_t size, void *cpus), (thread, size, cpus), -1)
#endif

WRAP(int, io_uring_register_buffers_update_tag, (struct io_uring *ring, unsigned slot, const struct iovec *ranges,
	const __u64 *tags, unsigned n), (ring, slot, ranges, tags, n), -ENOMEM)

/* Every argument of syscall() travels as a long, and spare ones do no harm. */
DECLARE(long, syscall, (long number, long a, long b, long c, long d, long e, long f))
{
	static const char *const names[] = {
		[SYS_fallocate] = "fallocate", [SYS_pread64] = "pread", [SYS_pwrite64] = "pwrite", [SYS_read] = "read",
		[SYS_write] = "write", [SYS_mlock] = "mlock", [SYS_munlock] = "munlock", [SYS_openat] = "openat",
		[SYS_membarrier] = "membarrier", [SYS_userfaultfd] = "userfaultfd", [SYS_recvmsg] = "recvmsg",
		[SYS_sendto] = "sendto", [SYS_close_range] = "close_range", [SYS_clock_nanosleep] = "clock_nanosleep",
	};
	/* clang-format on */
	const char *name =
		(size_t)number < sizeof(names) / sizeof(names[0]) && names[number] ? names[number] : "syscall";
	/* Futexes are the tests' probes, and close releases its descriptor whatever it says. */
	enum verdict verdict =
		number == SYS_futex || number == SYS_close ? PROCEED : intercept(name, number == SYS_mlock);
	long result = verdict == FAIL ? -1 : __real_syscall(number, a, b, c, d, e, f);

	if (verdict == PROCEED)
		return result;
	errno = ENOMEM;
	return -1;
}

/* These cannot fail, and are only counted. */

DECLARE(void, free, (void *block))
{
	count(&blocks, block ? -1 : 0);
	__real_free(block);
}

DECLARE(int, pkey_free, (int key))
{
	count(&keys, -1);
	return __real_pkey_free(key);
}

DECLARE(int, pthread_join, (pthread_t thread, void **result))
{
	count(&threads, -1);
	return __real_pthread_join(thread, result);
}

DECLARE(int, pthread_detach, (pthread_t thread))
{
	count(&threads, -1);
	return __real_pthread_detach(thread);
}

DECLARE(int, pthread_mutex_timedlock, (pthread_mutex_t * lock, const struct timespec *until))
{
	int err = __real_pthread_mutex_timedlock(lock, until);

	locks += !err;
	return err;
}

DECLARE(int, pthread_mutex_lock, (pthread_mutex_t * lock))
{
	locks++;
	return __real_pthread_mutex_lock(lock);
}

DECLARE(int, pthread_mutex_trylock, (pthread_mutex_t * lock))
{
	int err = __real_pthread_mutex_trylock(lock);

	locks += !err;
	return err;
}

DECLARE(int, pthread_mutex_unlock, (pthread_mutex_t * lock))
{
	locks--;
	return __real_pthread_mutex_unlock(lock);
}
