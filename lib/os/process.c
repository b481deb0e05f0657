/* SPDX-License-Identifier: MIT */
/* Dying, and what a child of fork must not inherit. */
#include "os/process.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "util/error.h"

unsigned os_generation;

static pthread_mutex_t fork_lock = PTHREAD_MUTEX_INITIALIZER; /* guards the rest; no lock is taken under it */
static struct list descriptors = {&descriptors, &descriptors};
static int cancel_state;
static void (*forget_in_child)(void);

void os_report(const struct line *line)
{
	struct iovec parts[] = {{"xpfo: ", 6}, {(char *)line->text, line->len}, {"\n", 1}};

	/* With standard error gone there is nobody left to tell. */
	while (syscall(SYS_writev, STDERR_FILENO, parts, ARRAY_LEN(parts)) < 0 && errno == EINTR)
		;
}

void die(const char *why)
{
	struct line line = {0};

	line_add(&line, why);
	os_report(&line);
	abort();
}

void os_fork_block(void)
{
	pthread_mutex_lock(&fork_lock);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
}

void os_fork_allow(void)
{
	int state = cancel_state;

	pthread_mutex_unlock(&fork_lock);
	pthread_setcancelstate(state, NULL);
}

static void in_child(void)
{
	struct os_fd *tracked;
	int saved = errno;

	/* Linux releases a descriptor even when close reports an error. */
	list_for_each (tracked, &descriptors, struct os_fd, link)
		close(tracked->fd);
	list_init(&descriptors);
	os_generation++;
	os_fork_allow();
	forget_in_child();
	errno = saved;
}

int os_watch_forks(void (*forget)(void))
{
	forget_in_child = forget;
	return pthread_atfork(os_fork_block, os_fork_allow, in_child) ? fail_no_memory() : 0;
}

void os_fd_track(struct os_fd *tracked, int fd)
{
	tracked->fd = fd;
	list_append(&descriptors, &tracked->link);
}

void os_fd_untrack(struct os_fd *tracked)
{
	list_remove(&tracked->link);
}

void os_fd_close(struct os_fd *tracked)
{
	os_fork_block();
	os_fd_untrack(tracked);
	close(tracked->fd);
	os_fork_allow();
}
