/* SPDX-License-Identifier: MIT */
/*
 * Mutexes, read-write locks and their kin.
 *
 * The holder of a lock may be outside, or in line to come back in. So a thread that finds the lock taken steps out too.
 */
#include <limits.h>

#include "adapters/blocking/parking.h"

/* Most locks are held for less time than it takes to step out. */
#define SPINS 64

/* A thread that comes back with a lock holds it while in line, so it does that only after losing it this often. */
#define POLITE_ROUNDS 2

/* libc's functions for one way of taking one kind of lock. */
struct lock_kind {
	int (*try)(void *lock);
	int (*take)(void *lock, const struct deadline *deadline);
	int (*release)(void *lock);
};

static int try_mutex(void *lock)
{
	return LIBC(pthread_mutex_trylock)(lock);
}

static int take_mutex(void *lock, const struct deadline *until)
{
	if (!until->is_set)
		return LIBC(pthread_mutex_lock)(lock);
	return LIBC(pthread_mutex_clocklock)(lock, until->clock, &until->at);
}

static int release_mutex(void *lock)
{
	return LIBC(pthread_mutex_unlock)(lock);
}

static int try_reading(void *lock)
{
	return LIBC(pthread_rwlock_tryrdlock)(lock);
}

static int take_reading(void *lock, const struct deadline *until)
{
	if (!until->is_set)
		return LIBC(pthread_rwlock_rdlock)(lock);
	return LIBC(pthread_rwlock_clockrdlock)(lock, until->clock, &until->at);
}

static int try_writing(void *lock)
{
	return LIBC(pthread_rwlock_trywrlock)(lock);
}

static int take_writing(void *lock, const struct deadline *until)
{
	if (!until->is_set)
		return LIBC(pthread_rwlock_wrlock)(lock);
	return LIBC(pthread_rwlock_clockwrlock)(lock, until->clock, &until->at);
}

static int release_rwlock(void *lock)
{
	return LIBC(pthread_rwlock_unlock)(lock);
}

static const struct lock_kind mutexes = {try_mutex, take_mutex, release_mutex};
static const struct lock_kind readers = {try_reading, take_reading, release_rwlock};
static const struct lock_kind writers = {try_writing, take_writing, release_rwlock};

struct locking {
	const struct lock_kind *kind;
	void *lock;
	struct deadline deadline;
	bool keep;
	int err; /* EBUSY if the lock was had and let go */
};

static void await_host_lock(void *arg)
{
	struct locking *job = arg;

	job->err = job->kind->take(job->lock, &job->deadline);
	if (!job->err && !job->keep && !job->kind->release(job->lock))
		job->err = EBUSY;
}

static int take_host_lock(struct locking *job)
{
	for (unsigned round = 0;; round++) {
		job->keep = round == POLITE_ROUNDS;
		run_wait(true, await_host_lock, job, sizeof(*job));

		int err = job->err == EBUSY ? job->kind->try(job->lock) : job->err;

		if (err != EBUSY)
			return err;
	}
}

static int take_private_lock(const struct locking *job)
{
	/* Unlike a try, a wait that is already over tells a thread that it holds the lock itself. */
	int err = job->kind->take(job->lock, &(struct deadline){.is_set = true, .clock = CLOCK_REALTIME});

	while (err == ETIMEDOUT || err == EBUSY) {
		WITH_TICKET(ticket, job->lock);

		if ((err = job->kind->try(job->lock)) != EBUSY)
			break;
		if (deadline_has_passed(&job->deadline))
			return ETIMEDOUT;

		struct deadline until = deadline_within(&job->deadline, LOOK_AGAIN_NS);

		end_if_stranded(&ticket);
		park(&ticket, &until, false);
	}
	return err;
}

static void relax(void)
{
#ifdef __x86_64__
	__builtin_ia32_pause();
#else
	__asm__ volatile("yield");
#endif
}

static NOINLINE int take_contended(const struct lock_kind *kind, void *lock, clockid_t clock, const struct timespec *at)
{
	struct locking job = {.kind = kind, .lock = lock, .deadline = at ? deadline_at(clock, at) : NEVER};

	for (unsigned spin = 0; spin < SPINS; spin++) {
		relax();
		if ((job.err = kind->try(lock)) != EBUSY)
			return job.err;
	}
	if (deadline_has_passed(&job.deadline))
		return kind->take(lock, &job.deadline);
	/* Also for a clean-up, which would wait inside and keep every other tenant out. */
	if (is_private(lock))
		end_if_stranded(NULL);
	if (!may_step_out(FOR_LOCK))
		return kind->take(lock, &job.deadline);
	return is_private(lock) ? take_private_lock(&job) : take_host_lock(&job);
}

/* at is NULL for no deadline. */
static inline int take_inside(const struct lock_kind *kind, void *lock, clockid_t clock, const struct timespec *at)
{
	int err = kind->try(lock);

	return likely(err != EBUSY) ? err : take_contended(kind, lock, clock, at);
}

static bool may_wait(clockid_t clock, const struct timespec *at)
{
	return in_tenant() && is_deadline(clock, at);
}

WRAPPER int pthread_mutex_lock(pthread_mutex_t *lock)
{
	return in_tenant() ? take_inside(&mutexes, lock, 0, NULL) : LIBC(pthread_mutex_lock)(lock);
}

WRAPPER int pthread_mutex_timedlock(pthread_mutex_t *lock, const struct timespec *at)
{
	return may_wait(CLOCK_REALTIME, at) ? take_inside(&mutexes, lock, CLOCK_REALTIME, at)
	                                    : LIBC(pthread_mutex_timedlock)(lock, at);
}

WRAPPER int pthread_mutex_clocklock(pthread_mutex_t *lock, clockid_t clock, const struct timespec *at)
{
	return may_wait(clock, at) ? take_inside(&mutexes, lock, clock, at)
	                           : LIBC(pthread_mutex_clocklock)(lock, clock, at);
}

WRAPPER int pthread_mutex_unlock(pthread_mutex_t *lock)
{
	int err = release_mutex(lock);

	unpark(lock, 1);
	return err;
}

WRAPPER int pthread_rwlock_rdlock(pthread_rwlock_t *lock)
{
	return in_tenant() ? take_inside(&readers, lock, 0, NULL) : LIBC(pthread_rwlock_rdlock)(lock);
}

WRAPPER int pthread_rwlock_timedrdlock(pthread_rwlock_t *lock, const struct timespec *at)
{
	return may_wait(CLOCK_REALTIME, at) ? take_inside(&readers, lock, CLOCK_REALTIME, at)
	                                    : LIBC(pthread_rwlock_timedrdlock)(lock, at);
}

WRAPPER int pthread_rwlock_clockrdlock(pthread_rwlock_t *lock, clockid_t clock, const struct timespec *at)
{
	return may_wait(clock, at) ? take_inside(&readers, lock, clock, at)
	                           : LIBC(pthread_rwlock_clockrdlock)(lock, clock, at);
}

WRAPPER int pthread_rwlock_wrlock(pthread_rwlock_t *lock)
{
	return in_tenant() ? take_inside(&writers, lock, 0, NULL) : LIBC(pthread_rwlock_wrlock)(lock);
}

WRAPPER int pthread_rwlock_timedwrlock(pthread_rwlock_t *lock, const struct timespec *at)
{
	return may_wait(CLOCK_REALTIME, at) ? take_inside(&writers, lock, CLOCK_REALTIME, at)
	                                    : LIBC(pthread_rwlock_timedwrlock)(lock, at);
}

WRAPPER int pthread_rwlock_clockwrlock(pthread_rwlock_t *lock, clockid_t clock, const struct timespec *at)
{
	return may_wait(clock, at) ? take_inside(&writers, lock, clock, at)
	                           : LIBC(pthread_rwlock_clockwrlock)(lock, clock, at);
}

WRAPPER int pthread_rwlock_unlock(pthread_rwlock_t *lock)
{
	int err = release_rwlock(lock);

	unpark(lock, INT_MAX);
	return err;
}

WRAPPER int pthread_spin_lock(pthread_spinlock_t *lock)
{
	if (!in_tenant())
		return LIBC(pthread_spin_lock)(lock);
	for (unsigned spin = 1; LIBC(pthread_spin_trylock)(lock); spin++) {
		relax();
		if (spin % SPINS == 0)
			sched_yield();
	}
	return 0;
}

struct file_locking {
	int fd, operation, result;
};

static void lock_file(void *arg)
{
	struct file_locking *job = arg;

	job->result = LIBC(flock)(job->fd, job->operation);
}

WRAPPER int flock(int fd, int operation)
{
	if (!in_tenant() || operation & LOCK_NB)
		return LIBC(flock)(fd, operation);

	int saved = errno;
	struct file_locking job = {fd, operation, LIBC(flock)(fd, operation | LOCK_NB)};

	if (job.result && errno == EWOULDBLOCK) {
		errno = saved;
		run_wait(may_step_out(FOR_LOCK), lock_file, &job, sizeof(job));
	}
	return job.result;
}
