/* SPDX-License-Identifier: MIT */
/* Condition variables, semaphores and barriers. libc waits on those in host memory, and the others are parked on. */
#include <limits.h>

#include "adapters/blocking/parking.h"

/* glibc has kept a condition variable's clock in this bit since 2.25, and no function reads it. */
#define USES_MONOTONIC_CLOCK 2

struct condition {
	pthread_cond_t *cond;
	pthread_mutex_t *mutex;
	struct deadline deadline;
	bool released; /* the mutex, which the caller must get back */
	int err;
};

static int wait_in_libc(const struct condition *job)
{
	if (!job->deadline.is_set)
		return LIBC(pthread_cond_wait)(job->cond, job->mutex);
	return LIBC(pthread_cond_clockwait)(job->cond, job->mutex, job->deadline.clock, &job->deadline.at);
}

static void await_host_condition(void *arg)
{
	struct condition *job = arg;

	job->err = wait_in_libc(job);
	/* Nobody could have the mutex while this thread stood in line. */
	job->released = (!job->err || job->err == ETIMEDOUT) && !LIBC(pthread_mutex_unlock)(job->mutex);
}

static void await_private_condition(void *arg)
{
	struct condition *job = arg;
	WITH_TICKET(ticket, job->cond);

	/* Before the mutex is let go, as a clean-up may be about to unlock it. */
	end_if_stranded(&ticket);
	if ((job->err = pthread_mutex_unlock(job->mutex)))
		return;
	job->released = true;
	do
		job->err = park(&ticket, &job->deadline, true);
	while (job->err == EINTR);
}

/* This also runs if the thread is cancelled, as its handlers expect the mutex. */
static void take_mutex_back(void *arg)
{
	struct condition *job = arg;
	int err = job->released ? pthread_mutex_lock(job->mutex) : 0;

	job->err = err ? err : job->err;
}

static int wait_inside(pthread_cond_t *cond, pthread_mutex_t *mutex, struct deadline deadline)
{
	struct condition job = {cond, mutex, deadline, false, 0};

	if (!may_step_out(FOR_CONDITION))
		return wait_in_libc(&job);
	offer_locals_for(cond);
	/* Even past its deadline it lets go of the mutex, and must not wait inside to get it back. */
	if (is_private(cond) || is_private(mutex))
		run_cancellable(await_private_condition, take_mutex_back, &job);
	else
		run_wait(true, await_host_condition, &job, sizeof(job));
	take_mutex_back(&job);
	return job.err;
}

WRAPPER int pthread_cond_wait(pthread_cond_t *cond, pthread_mutex_t *mutex)
{
	return in_tenant() ? wait_inside(cond, mutex, NEVER) : LIBC(pthread_cond_wait)(cond, mutex);
}

WRAPPER int pthread_cond_clockwait(pthread_cond_t *cond, pthread_mutex_t *mutex, clockid_t clock,
                                   const struct timespec *at)
{
	if (!in_tenant())
		return LIBC(pthread_cond_clockwait)(cond, mutex, clock, at);

	/* A clock is past its first second, and the kernel takes no time before zero. */
	struct timespec time = {at->tv_sec > 0 ? at->tv_sec : 1, at->tv_nsec};

	return is_deadline(clock, &time) ? wait_inside(cond, mutex, deadline_at(clock, &time))
	                                 : LIBC(pthread_cond_clockwait)(cond, mutex, clock, at);
}

WRAPPER int pthread_cond_timedwait(pthread_cond_t *cond, pthread_mutex_t *mutex, const struct timespec *at)
{
	if (!in_tenant())
		return LIBC(pthread_cond_timedwait)(cond, mutex, at);

	bool monotonic = __atomic_load_n(&cond->__data.__wrefs, __ATOMIC_RELAXED) & USES_MONOTONIC_CLOCK;

	return pthread_cond_clockwait(cond, mutex, monotonic ? CLOCK_MONOTONIC : CLOCK_REALTIME, at);
}

WRAPPER int pthread_cond_signal(pthread_cond_t *cond)
{
	offer_locals_for(cond);
	unpark(cond, 1);
	return LIBC(pthread_cond_signal)(cond);
}

WRAPPER int pthread_cond_broadcast(pthread_cond_t *cond)
{
	offer_locals_for(cond);
	unpark(cond, INT_MAX);
	return LIBC(pthread_cond_broadcast)(cond);
}

struct counting {
	sem_t *sem;
	struct deadline deadline;
	int result;
};

static void await_host_count(void *arg)
{
	struct counting *job = arg;
	const struct deadline *until = &job->deadline;

	job->result = (int)from_libc(until->is_set ? LIBC(sem_clockwait)(job->sem, until->clock, &until->at)
	                                           : LIBC(sem_wait)(job->sem));
}

/* The kernel restarts the sleep after a signal just when it would restart libc's. */
static int await_private_count(const struct counting *job)
{
	for (;;) {
		WITH_TICKET(ticket, job->sem);

		if (!LIBC(sem_trywait)(job->sem))
			return 0;
		end_if_stranded(&ticket);

		int err = park(&ticket, &job->deadline, true);

		if (err)
			return -err;
	}
}

static int count_down_inside(sem_t *sem, struct deadline deadline)
{
	struct counting job = {sem, deadline, 0};
	int saved = errno;

	pthread_testcancel();
	if (!LIBC(sem_trywait)(sem))
		return 0;
	offer_locals_for(sem);

	bool out = !deadline_has_passed(&deadline) && may_step_out(FOR_LOCK);

	if (out && is_private(sem))
		job.result = await_private_count(&job);
	else
		run_wait(out, await_host_count, &job, sizeof(job));
	return (int)to_libc(job.result, saved);
}

WRAPPER int sem_wait(sem_t *sem)
{
	return in_tenant() ? count_down_inside(sem, NEVER) : LIBC(sem_wait)(sem);
}

WRAPPER int sem_clockwait(sem_t *sem, clockid_t clock, const struct timespec *at)
{
	if (!in_tenant() || !is_deadline(clock, at))
		return LIBC(sem_clockwait)(sem, clock, at);
	return count_down_inside(sem, deadline_at(clock, at));
}

WRAPPER int sem_timedwait(sem_t *sem, const struct timespec *at)
{
	return in_tenant() ? sem_clockwait(sem, CLOCK_REALTIME, at) : LIBC(sem_timedwait)(sem, at);
}

WRAPPER int sem_post(sem_t *sem)
{
	offer_locals_for(sem);

	int result = LIBC(sem_post)(sem);

	unpark(sem, 1);
	return result;
}

struct meeting {
	pthread_barrier_t *barrier;
	int result;
};

static void meet(void *arg)
{
	struct meeting *job = arg;

	job->result = LIBC(pthread_barrier_wait)(job->barrier);
}

WRAPPER int pthread_barrier_wait(pthread_barrier_t *barrier)
{
	struct meeting job = {barrier, 0};

	xpfo_locals_offer();
	run_wait(in_tenant() && !is_private(barrier) && may_step_out(FOR_LOCK), meet, &job, sizeof(job));
	return job.result;
}
