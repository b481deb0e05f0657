/* SPDX-License-Identifier: MIT */
/* A bell is an eventfd, or a timerfd. The C library's read and write are cancellation points, hence syscall(). */
#include "os/bell.h"

#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "os/thread.h"
#include "util/error.h"

static int make_bell(const void *arg)
{
	const struct os_bell *bell = arg;

	return bell->timed ? timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)
	                   : eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
}

int os_bell_create(struct os_bell *bell, bool timed)
{
	bell->timed = timed;

	int err = os_fd_open(&bell->handle, make_bell, bell);

	return err ? fail(-err, "no descriptor for the batch: see RLIMIT_NOFILE (ulimit -n)") : 0;
}

void os_bell_destroy(struct os_bell *bell)
{
	os_fd_close(&bell->handle);
}

/* Also forgets an earlier ring. Zero stops the timer. */
static int set_timer(const struct os_bell *bell, uint64_t delay)
{
	struct itimerspec when = {.it_value = os_timespec(delay)};

	return timerfd_settime(os_fd_use(&bell->handle), 0, &when, NULL)
	               ? fail(errno, "the batch's timer cannot be set")
	               : 0;
}

static int pass_count(const struct os_bell *bell, long call)
{
	uint64_t count = 1;

	if (syscall(call, os_fd_use(&bell->handle), &count, sizeof(count)) < 0 && errno != EAGAIN)
		return fail(errno, "the batch's descriptor cannot be used");
	return 0;
}

int os_bell_ring(const struct os_bell *bell, uint64_t delay)
{
	return bell->timed ? set_timer(bell, max(delay, 1)) : pass_count(bell, SYS_write);
}

int os_bell_hush(const struct os_bell *bell)
{
	return bell->timed ? set_timer(bell, 0) : pass_count(bell, SYS_read);
}
