/* SPDX-License-Identifier: MIT */
/* Has lib/os/siblings.c list and signal this process's threads, which needs no protection keys. */
#include "os/siblings.h"

#include <errno.h>
#include <liburing.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "fuzz/check.h"

/* More than one read of the folder returns. */
#define THREADS 48

static int ends[2], poller;
static atomic_int interrupted;

bool __wrap_os_keys_deny_on_return(void *context);

/* Without keys, a signal's frame has no rights to change. */
bool __wrap_os_keys_deny_on_return(void *context)
{
	(void)context;
	return false;
}

/* A signal ends this wait whatever its handler's flags, which shows that the thread was asked. */
static void *idle(void *unused)
{
	struct epoll_event event;

	/* The name is in the line that the library parses, and this one looks like the state of a dead thread. */
	prctl(PR_SET_NAME, "a) Z (b");
	for (bool first = true; epoll_wait(poller, &event, 1, -1) < 0; first = false)
		interrupted += first;
	return unused;
}

static void every_thread_is_asked(void)
{
	/* A thread that has not yet begun to wait answers unseen. */
	for (int tries = 0; interrupted < THREADS; tries++) {
		CHECK(tries < 10000 && !os_siblings_deny_keys(), "%d threads were asked", interrupted);
		usleep(1000);
	}
	/* This would hang if the C library no longer got its own signal. */
	CHECK(!setgid(getgid()), "errno %d", errno);
}

static void unlisted_threads_are_an_error(void)
{
	struct rlimit usual, none;
	size_t threads = 0;

	CHECK(!getrlimit(RLIMIT_NOFILE, &usual), "errno %d", errno);
	none = (struct rlimit){0, usual.rlim_max};
	CHECK(!setrlimit(RLIMIT_NOFILE, &none), "errno %d", errno);
	CHECK(os_siblings_deny_keys() == -EOPNOTSUPP, "with no descriptor to list them");
	CHECK(!os_has_kernel_workers(&threads) && !threads, "a failed look must be repeated");
	CHECK(!setrlimit(RLIMIT_NOFILE, &usual), "errno %d", errno);
}

static void only_the_kernels_threads_are_workers(void)
{
	struct io_uring ring;
	size_t threads = 0;

	CHECK(!os_has_kernel_workers(&threads) && threads > THREADS, "%zu threads", threads);
	if (io_uring_queue_init(2, &ring, IORING_SETUP_SQPOLL)) {
		puts("skipped the worker: io_uring is denied here");
		return;
	}
	CHECK(os_has_kernel_workers(&threads), "the ring's thread was missed");
	CHECK(!os_siblings_deny_keys(), "a worker takes no signal, and must not be waited for");
	io_uring_queue_exit(&ring);
}

int main(void)
{
	pthread_t threads[THREADS];
	struct epoll_event readable = {.events = EPOLLIN};

	CHECK(!os_siblings_deny_keys(), "with no other thread");
	poller = epoll_create1(EPOLL_CLOEXEC);
	CHECK(!pipe(ends) && !epoll_ctl(poller, EPOLL_CTL_ADD, ends[0], &readable), "errno %d", errno);
	for (size_t i = 0; i < THREADS; i++)
		CHECK(!pthread_create(&threads[i], NULL, idle, NULL), "no thread");
	every_thread_is_asked();
	unlisted_threads_are_an_error();
	only_the_kernels_threads_are_workers();
	CHECK(write(ends[1], "", 1) == 1, "errno %d", errno);
	for (size_t i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
}
