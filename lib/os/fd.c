/* SPDX-License-Identifier: MIT */
/* The library's own descriptors. The C library's open, read and close are cancellation points, hence syscall(). */
#include "os/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "os/process.h"
#include "os/thread.h"
#include "os/tools.h"

#define NOT_OPEN 0

/* A fork that takes longer than this is stuck in one of the program's handlers, perhaps waiting for this thread. */
#define PATIENCE_NS (10 * NS_PER_MS)

static pthread_mutex_t pause_lock = PTHREAD_MUTEX_INITIALIZER;
static THREAD_LOCAL unsigned pauses;
static THREAD_LOCAL bool has_pause_lock;

static THREAD_LOCAL bool apart; /* its descriptors are in a table of its own */

/* Each change is one store, so a child finds the list whole whenever it was made. */
static _Atomic(struct os_fd *) all;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards changes of the list; no lock is taken under it */

void os_fds_pause(void)
{
	struct timespec until = {0};

	if (pauses++)
		return;
	/* The wall clock, because race detectors do not all know pthread_mutex_clocklock(). */
	clock_gettime(CLOCK_REALTIME, &until);
	until = os_timespec(until.tv_sec * NS_PER_SEC + until.tv_nsec + PATIENCE_NS);
	has_pause_lock = !pthread_mutex_timedlock(&pause_lock, &until);
}

void os_fds_resume(void)
{
	pauses -= pauses > 0;
	if (pauses || !has_pause_lock)
		return;
	has_pause_lock = false;
	pthread_mutex_unlock(&pause_lock);
}

/* Linux releases a descriptor even when close reports an error. */
static void release(int number)
{
	syscall(SYS_close, number);
}

/* A file that lands on a closed standard stream is never used, as other threads may read or write it there. */
static int make_above_streams(int (*make)(const void *arg), const void *arg)
{
	int plugs[STDERR_FILENO + 1], number;
	size_t plugged = 0;

	while ((number = make(arg)) >= 0 && number <= STDERR_FILENO && plugged < ARRAY_LEN(plugs))
		plugs[plugged++] = number;

	/* A fourth means that another thread closed a plug. */
	int result = number < 0 ? -errno : number > STDERR_FILENO ? number : -EBADF;

	if (number >= 0 && result < 0)
		release(number);
	while (plugged)
		release(plugs[--plugged]);
	return result;
}

static int record(struct os_fd *fd, int number)
{
	pthread_mutex_lock(&lock);
	/* An older record with this number was closed behind our back, and must not pass for the new file. */
	for (struct os_fd *other = apart ? NULL : all; other; other = other->next)
		if (other->number == number)
			other->number = NOT_OPEN;

	int err = fcntl(number, F_SETSIG, OS_FD_TAG) ? -errno : 0;

	if (err)
		release(number);
	else
		fd->number = number;
	if (!err && !apart) {
		fd->next = all;
		all = fd;
	}
	pthread_mutex_unlock(&lock);
	return err;
}

int os_fd_open(struct os_fd *fd, int (*make)(const void *arg), const void *arg)
{
	os_fds_pause();

	int number = make_above_streams(make, arg), err = number < 0 ? number : record(fd, number);

	os_fds_resume();
	return err;
}

/* The number, or NOT_OPEN if it is no longer this file's. */
static int check(const struct os_fd *fd)
{
	int number = fd->number, tag = -1;

	for (unsigned tries = 0; number != NOT_OPEN && tag < 0 && tries < OS_TRIES; tries++)
		tag = fcntl(number, F_GETSIG, 0);
	return tag == OS_FD_TAG ? fd->number : NOT_OPEN;
}

int os_fd_check_again(const struct os_fd *fd)
{
	int number = check(fd);

	if (unlikely(number == NOT_OPEN))
		die("the program closed or replaced one of libxpfo's descriptors");
	return number;
}

int os_fd_use_to_look(const struct os_fd *fd)
{
	int number = os_in_background ? check(fd) : os_fd_use(fd);

	return number == NOT_OPEN ? -1 : number;
}

static void close_if_ours(struct os_fd *fd)
{
	int number = check(fd);

	if (number != NOT_OPEN)
		release(number);
	fd->number = NOT_OPEN;
}

void os_fd_close(struct os_fd *fd)
{
	_Atomic(struct os_fd *) *link = &all;

	os_fds_pause();
	pthread_mutex_lock(&lock);
	close_if_ours(fd);
	while (*link && *link != fd)
		link = &(*link)->next;
	if (*link)
		*link = fd->next;
	pthread_mutex_unlock(&lock);
	os_fds_resume();
}

struct path {
	int dir;
	const char *name;
};

static int open_path(const void *arg)
{
	const struct path *path = arg;

	return (int)syscall(SYS_openat, path->dir, path->name, O_RDONLY | O_CLOEXEC);
}

int os_fd_open_path(struct os_fd *fd, int dir, const char *path)
{
	return os_fd_open(fd, open_path, &(struct path){dir, path});
}

bool os_read_text(int dir, const char *path, char *text, size_t size)
{
	int number = make_above_streams(open_path, &(struct path){dir, path});

	if (number < 0)
		return false;

	long n = syscall(SYS_read, number, text, size - 1);

	release(number);
	text[n < 0 ? 0 : n] = '\0';
	return n > 0;
}

size_t os_read_number(const char *path, size_t otherwise)
{
	char text[32], *end = text;
	size_t number = os_read_text(AT_FDCWD, path, text, sizeof(text)) ? strtoull(text, &end, 10) : 0;

	return end == text ? otherwise : number;
}

struct errand {
	void (*fn)(void *arg);
	void *arg;
};

static void *run_apart(void *arg)
{
	const struct errand *errand = arg;

	/* Where this is denied, the errand runs among the program's descriptors after all. */
	apart = !syscall(SYS_close_range, 0, ~0U, CLOSE_RANGE_UNSHARE);
	errand->fn(errand->arg);
	return NULL;
}

void os_fds_apart(void (*fn)(void *arg), void *arg)
{
	struct errand errand = {fn, arg};
	pthread_t thread;

	/* The new thread inherits what a thread of ours needs. Valgrind keeps descriptors of its own in the table. */
	if (os_in_background && !tools.valgrind && !pthread_create(&thread, NULL, run_apart, &errand))
		os_thread_join(thread);
	else
		fn(arg);
}

void os_fd_mark_table(struct os_fd *fd)
{
	fd->marks_table = !fcntl(os_fd_use(fd), F_SETLK, &(struct flock){.l_type = F_RDLCK, .l_len = 1});
}

/* Whether a lock of this kind would have to wait; -1 if that cannot be told. */
static int is_locked(int number, int query)
{
	struct flock wanted = {.l_type = F_WRLCK, .l_len = 1};

	return fcntl(number, query, &wanted) ? -1 : wanted.l_type != F_UNLCK;
}

/* A record lock belongs to a table of descriptors, and holds up every lock but that table's other record locks. */
static bool has_own_table(void)
{
	for (const struct os_fd *fd = all; fd; fd = fd->next)
		if (fd->marks_table && check(fd) != NOT_OPEN)
			return is_locked(fd->number, F_GETLK) > 0 || !is_locked(fd->number, F_OFD_GETLK);
	return false;
}

void os_fds_forget(bool forked)
{
	/*
	 * Called from one of the program's fork handlers, this thread is still in the pause that ours began. A child of
	 * clone(CLONE_FILES) would close its parent's descriptors along with its own.
	 */
	bool close = forked || pauses || has_own_table();

	for (struct os_fd *fd = atomic_exchange(&all, NULL); fd && close; fd = fd->next)
		close_if_ours(fd);
	if (!has_pause_lock)
		pause_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}
