/* SPDX-License-Identifier: MIT */
/* Locks, condition variables, semaphores and futexes, in host memory and in the tenant's. */
#include "cases.h"

#include <linux/futex.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <threads.h>

static struct locks {
	pthread_mutex_t mutex;
	pthread_rwlock_t rwlock;
	pthread_cond_t cond;
	sem_t sem;
	atomic_uint word;
	bool ready;
} in_host, *locks;

static pthread_t holder;

static void set_up(struct locks *where)
{
	pthread_mutexattr_t checked;
	pthread_condattr_t monotonic;

	locks = where;
	*locks = (struct locks){.rwlock = PTHREAD_RWLOCK_INITIALIZER};
	EXPECT(!pthread_mutexattr_init(&checked) && !pthread_mutexattr_settype(&checked, PTHREAD_MUTEX_ERRORCHECK));
	EXPECT(!pthread_mutexattr_setrobust(&checked, PTHREAD_MUTEX_ROBUST));
	EXPECT(!pthread_condattr_init(&monotonic) && !pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC));
	EXPECT(!pthread_mutex_init(&locks->mutex, &checked) && !pthread_cond_init(&locks->cond, &monotonic));
	EXPECT(!sem_init(&locks->sem, 0, 0));
}

static void everywhere(void (*test)(void))
{
	struct locks on_stack;
	struct locks *places[] = {&in_host, private_memory(sizeof(*locks)), &on_stack};

	connect_ends(SOCK_STREAM);
	for (int i = 0; i < 3; i++) {
		set_up(places[i]);
		test();
	}
	locks = NULL;
}

/* A thread in no tenant uses the host's locks. */
static void near_locks(void (*act)(void *arg), void *arg)
{
	if (locks == &in_host)
		act(arg);
	else
		in_alice(act, arg);
}

/* The holder waits with the locks held, and so steps out if it is inside. */
static void hold(void *unused)
{
	(void)unused;
	EXPECT(!pthread_mutex_lock(&locks->mutex) && !pthread_rwlock_wrlock(&locks->rwlock));
	EXPECT(write(ends[0], "!", 1) == 1 && read(ends[0], (char[5]){0}, 5) == 5);
	EXPECT(!pthread_rwlock_unlock(&locks->rwlock) && !pthread_mutex_unlock(&locks->mutex));
}

static void *run_holder(void *unused)
{
	near_locks(hold, unused);
	return NULL;
}

static void start_holder(void)
{
	holder = start_thread(run_holder, NULL);
	EXPECT(read(ends[1], &(char){0}, 1) == 1);
}

static void interrupt_then_release(void)
{
	interrupt();
	await_sleep();
	say_hello();
}

static void take_mutex(void)
{
	AT_ONCE(pthread_mutex_lock(&locks->mutex));
	SHOW(pthread_mutex_lock(&locks->mutex));
	AT_ONCE(pthread_mutex_unlock(&locks->mutex));
	start_holder();
	SHOW(pthread_mutex_timedlock(&locks->mutex, &(struct timespec){1, -1}));
	TIMES_OUT(pthread_mutex_timedlock(&locks->mutex, in_ms(CLOCK_REALTIME, 10)));
	TIMES_OUT(pthread_mutex_clocklock(&locks->mutex, CLOCK_MONOTONIC, in_ms(CLOCK_MONOTONIC, 10)));
	AFTER(interrupt_then_release, pthread_mutex_lock(&locks->mutex));
	SHOW(pthread_mutex_unlock(&locks->mutex));
	join(holder);
}

CASE(takes_mutexes)
{
	everywhere(take_mutex);
}

static void take_rwlock(void)
{
	AT_ONCE(pthread_rwlock_wrlock(&locks->rwlock));
	SHOW(pthread_rwlock_rdlock(&locks->rwlock));
	AT_ONCE(pthread_rwlock_unlock(&locks->rwlock));
	start_holder();
	TIMES_OUT(pthread_rwlock_timedrdlock(&locks->rwlock, in_ms(CLOCK_REALTIME, 10)));
	TIMES_OUT(pthread_rwlock_clockwrlock(&locks->rwlock, CLOCK_MONOTONIC, in_ms(CLOCK_MONOTONIC, 10)));
	AFTER(say_hello, pthread_rwlock_rdlock(&locks->rwlock));
	join(holder);
	AT_ONCE(pthread_rwlock_clockrdlock(&locks->rwlock, CLOCK_MONOTONIC, in_ms(CLOCK_MONOTONIC, 10)));
	TIMES_OUT(pthread_rwlock_timedwrlock(&locks->rwlock, in_ms(CLOCK_REALTIME, 10)));
	EXPECT(!pthread_rwlock_unlock(&locks->rwlock) && !pthread_rwlock_unlock(&locks->rwlock));
	start_holder();
	AFTER(say_hello, pthread_rwlock_wrlock(&locks->rwlock));
	SHOW(pthread_rwlock_unlock(&locks->rwlock));
	join(holder);
}

CASE(takes_rwlocks)
{
	everywhere(take_rwlock);
}

static void release_everything(void *unused)
{
	(void)unused;
	EXPECT(!pthread_mutex_lock(&locks->mutex));
	locks->ready = true;
	locks->word = 1;
	EXPECT(!pthread_cond_signal(&locks->cond) && !pthread_mutex_unlock(&locks->mutex) && !sem_post(&locks->sem));
	EXPECT(syscall(SYS_futex, &locks->word, FUTEX_WAKE_PRIVATE, 1) >= 0);
}

static void release(void)
{
	near_locks(release_everything, NULL);
}

static void restart_then_release(void)
{
	interrupt_with_restart();
	await_sleep();
	release();
}

static int await_ready(void)
{
	int err = 0;

	while (!err && !locks->ready)
		err = pthread_cond_wait(&locks->cond, &locks->mutex);
	return err;
}

static void wait_on_condition(void)
{
	SHOW(await_ready());
	EXPECT(!pthread_mutex_lock(&locks->mutex));
	TIMES_OUT(pthread_cond_timedwait(&locks->cond, &locks->mutex, in_ms(CLOCK_MONOTONIC, 10)));
	TIMES_OUT(pthread_cond_clockwait(&locks->cond, &locks->mutex, CLOCK_REALTIME, in_ms(CLOCK_REALTIME, 10)));
	AT_ONCE(pthread_cond_timedwait(&locks->cond, &locks->mutex, &(struct timespec){1, -1}));
	SHOW(pthread_cond_timedwait(&locks->cond, &locks->mutex, &(struct timespec){0}));
	AFTER(restart_then_release, await_ready());
	SHOW(pthread_mutex_unlock(&locks->mutex));
}

CASE(waits_on_conditions)
{
	everywhere(wait_on_condition);
}

static void count_down(void)
{
	TIMES_OUT(sem_timedwait(&locks->sem, in_ms(CLOCK_REALTIME, 10)));
	AFTER(interrupt, sem_wait(&locks->sem));
	AFTER(interrupt_with_restart, sem_clockwait(&locks->sem, CLOCK_MONOTONIC, in_ms(CLOCK_MONOTONIC, 100000)));
	AFTER(restart_then_release, sem_wait(&locks->sem));
	AT_ONCE(sem_post(&locks->sem));
	AT_ONCE(sem_wait(&locks->sem));
	AT_ONCE(sem_timedwait(&locks->sem, in_ms(CLOCK_REALTIME, 0)));
}

CASE(counts_semaphores_down)
{
	everywhere(count_down);
}

static long futex_wait(unsigned value, const struct timespec *timeout)
{
	return syscall(SYS_futex, &locks->word, FUTEX_WAIT_PRIVATE, value, timeout);
}

static unsigned await_word(void)
{
	while (!locks->word)
		futex_wait(0, NULL);
	errno = EDOM;
	return locks->word;
}

static void wait_on_futex(void)
{
	AT_ONCE(futex_wait(1, NULL));
	TIMES_OUT(futex_wait(0, &(struct timespec){0, 10 * MS}));
	AFTER(interrupt, futex_wait(0, NULL));
	AFTER(restart_then_release, await_word());
}

CASE(waits_on_futexes)
{
	everywhere(wait_on_futex);
}

static void *lock_and_die(void *unused)
{
	EXPECT(!pthread_mutex_lock(&in_host.mutex));
	EXPECT(write(ends[0], "!", 1) == 1 && read(ends[0], (char[5]){0}, 5) == 5);
	return unused;
}

CASE(inherits_a_robust_mutex)
{
	connect_ends(SOCK_STREAM);
	set_up(&in_host);
	holder = start_thread(lock_and_die, NULL);
	EXPECT(read(ends[1], &(char){0}, 1) == 1);
	AFTER(say_hello, pthread_mutex_lock(&in_host.mutex));
	SHOW(pthread_mutex_consistent(&in_host.mutex));
	join(holder);
}

static pthread_barrier_t barrier;

static void meet(void)
{
	pthread_barrier_wait(&barrier);
}

static void unlock_file(void)
{
	EXPECT(!flock(ends[1], LOCK_UN));
}

CASE(waits_at_other_locks)
{
	cnd_t cond;
	mtx_t mutex;

	EXPECT(!pthread_barrier_init(&barrier, NULL, 2));
	AFTER(meet, pthread_barrier_wait(&barrier));
	EXPECT(!pipe(ends));
	AT_ONCE(flock(ends[1], LOCK_EX));
	AFTER(unlock_file, flock(ends[0], LOCK_EX));
	EXPECT(cnd_init(&cond) == thrd_success && mtx_init(&mutex, mtx_timed) == thrd_success);
	AT_ONCE(mtx_lock(&mutex));
	TIMES_OUT(mtx_timedlock(&mutex, in_ms(CLOCK_REALTIME, 10)));
	TIMES_OUT(cnd_timedwait(&cond, &mutex, in_ms(CLOCK_REALTIME, 10)));
	AT_ONCE(cnd_signal(&cond) + cnd_broadcast(&cond) + mtx_unlock(&mutex));
}

static atomic_bool about_to_wait;

/* The mutex checks its owner, and may be closed unless the thread is back inside. */
static void unlock(void *unused)
{
	(void)unused;
	SHOW(pthread_mutex_unlock(&locks->mutex));
}

static void wait_for_good(void *how)
{
	EXPECT(!pthread_mutex_lock(&locks->mutex));
	pthread_cleanup_push(unlock, NULL);
	about_to_wait = true;
	if (how == &locks->cond)
		await_ready();
	else if (how == &locks->sem)
		sem_wait(&locks->sem);
	else if (how == ends)
		EXPECT(read(ends[0], &(char){0}, 1) < 0);
	else
		poll(NULL, 0, -1);
	pthread_cleanup_pop(0);
}

static void *run_victim(void *how)
{
	in_alice(wait_for_good, how);
	return NULL;
}

static void cancel_each_wait(void)
{
	void *ways[] = {&locks->cond, &locks->sem, ends, NULL}, *result = NULL;

	for (int i = 0; i < 4; i++) {
		about_to_wait = false;

		pthread_t victim = start_thread(run_victim, ways[i]);

		while (!about_to_wait || (diverted && !stats_of(alice).outside))
			usleep(100);
		EXPECT(!pthread_cancel(victim) && !pthread_join(victim, &result));
		SHOW(result == PTHREAD_CANCELED);
	}
}

CASE(is_cancelled)
{
	everywhere(cancel_each_wait);
}
