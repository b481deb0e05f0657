/* SPDX-License-Identifier: MIT */
/* accept() and connect(). They move no data, so the calls themselves run outside, on a copy of the address. */
#include <fcntl.h>
#include <string.h>

#include "adapters/blocking/transfer.h"

struct connection {
	int fd, flags, result;
	socklen_t len;
	struct sockaddr_storage address;
};

/*
 * accept() has no flag that keeps it from waiting, and another thread may take the connection that poll() has shown.
 * So a listener that two threads have been seen to use at once is never tried inside. A descriptor's number picks its
 * record, and sharing one only costs time.
 */
static struct listener {
	atomic_uint users;
	atomic_bool shared;
} listeners[256];

static struct listener *listener_join(int fd)
{
	struct listener *listener = &listeners[(unsigned)fd % ARRAY_LEN(listeners)];

	if (listener->users++)
		listener->shared = true;
	return listener;
}

/* A thread that is cancelled does not get here, which makes the listener look shared. */
static void listener_leave(struct listener **listener)
{
	(*listener)->users--;
}

static bool blocks(int status)
{
	return status >= 0 && !(status & O_NONBLOCK);
}

static bool must_accept_outside(const struct listener *listener, int fd)
{
	return (listener->shared || !events_now(fd, POLLIN)) && blocks(fcntl(fd, F_GETFL)) && may_step_out(FOR_EVENT);
}

static void accept_copy(void *arg)
{
	struct connection *job = arg;

	job->result = LIBC(accept4)(job->fd, (struct sockaddr *)&job->address, &job->len, job->flags);
}

static int accept_outside(int fd, struct sockaddr *peer, socklen_t *len, int flags)
{
	struct connection job = {.fd = fd, .flags = flags, .len = sizeof(job.address)};

	run_wait(true, accept_copy, &job, sizeof(job));
	if (job.result >= 0 && peer) {
		memcpy(peer, &job.address, min(*len, job.len));
		*len = job.len;
	}
	return job.result;
}

/* plain says that the program called accept(), which a seccomp filter may tell from accept4(). */
static int accept_any(int fd, struct sockaddr *peer, socklen_t *len, int flags, bool plain)
{
	__attribute__((cleanup(listener_leave))) struct listener *listener = listener_join(fd);

	if (in_tenant() && (!peer || (len && (int)*len >= 0)) && must_accept_outside(listener, fd))
		return accept_outside(fd, peer, len, flags);
	return plain ? LIBC(accept)(fd, peer, len) : LIBC(accept4)(fd, peer, len, flags);
}

WRAPPER int accept(int fd, __SOCKADDR_ARG peer, socklen_t *len)
{
	return accept_any(fd, peer.__sockaddr__, len, 0, true);
}

WRAPPER int accept4(int fd, __SOCKADDR_ARG peer, socklen_t *len, int flags)
{
	return accept_any(fd, peer.__sockaddr__, len, flags, false);
}

static void connect_copy(void *arg)
{
	struct connection *job = arg;

	job->result = (int)from_libc(LIBC(connect)(job->fd, (struct sockaddr *)&job->address, job->len));
}

/* Nobody else has a use for a socket that is not yet connected, so its flags can change for a moment. */
static int begin_connecting(int fd, const struct sockaddr *peer, socklen_t len, int status)
{
	int cancel, result = -EAGAIN;

	pthread_testcancel();
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	if (!fcntl(fd, F_SETFL, status | O_NONBLOCK)) {
		result = (int)from_libc(LIBC(connect)(fd, peer, len));
		if (fcntl(fd, F_SETFL, status))
			result = -errno;
	}
	pthread_setcancelstate(cancel, NULL);
	return result;
}

static NOINLINE int connect_inside(int fd, const struct sockaddr *peer, socklen_t len)
{
	int saved = errno, status = fcntl(fd, F_GETFL), type = socket_option(fd, SO_TYPE);

	if (!blocks(status) || (type != SOCK_STREAM && type != SOCK_SEQPACKET))
		return (int)to_libc(from_libc(LIBC(connect)(fd, peer, len)), saved);

	int begun = begin_connecting(fd, peer, len, status);

	if (begun != -EINPROGRESS && begun != -EALREADY && begun != -EAGAIN)
		return (int)to_libc(begun, saved);

	/* A second call waits for the connection that the first began, and reports how it went. */
	struct connection job = {.fd = fd, .len = min(len, sizeof(job.address))};
	bool is_over = begun != -EAGAIN && events_now(fd, POLLOUT);

	memcpy(&job.address, peer, job.len);
	run_wait(!is_over && may_step_out(FOR_EVENT), connect_copy, &job, sizeof(job));
	return (int)to_libc(job.result == -EALREADY ? begun : job.result, saved);
}

WRAPPER int connect(int fd, __CONST_SOCKADDR_ARG peer, socklen_t len)
{
	return in_tenant() ? connect_inside(fd, peer.__sockaddr__, len) : LIBC(connect)(fd, peer, len);
}
