/* SPDX-License-Identifier: MIT */
/* Reading and writing as a blocking call would, in steps that cannot wait. */
#include "adapters/blocking/transfer.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>

#include "adapters/blocking/descriptors.h"
#include "adapters/blocking/handlers.h"

/* The most that the kernel moves in one call. */
#define MOST_BYTES ((size_t)INT_MAX & ~(size_t)0xfff)

/* How often to try a file that says it is ready when it is not, such as a socket with part of what is peeked at. */
#define RETRY_NS ((long)NS_PER_MS)

/* How to take one step. A transfer goes down this list until one works. */
enum method {
	DONTWAIT,   /* sockets */
	NOWAIT,     /* pipes, eventfd and the like, as far as the kernel allows */
	POLL_FIRST, /* the rest of what can be polled */
	AS_IT_IS,   /* what cannot */
};

struct transfer {
	int fd, flags;
	bool sends;
	enum manner manner;
	enum method method;
	struct msghdr *message;
	size_t control_room; /* as the caller gave it */
	size_t done;
	struct signal_mark mark;

	/* These are known once it has had to wait. */
	bool has_waited, out;
	bool was_ready; /* at the end of the last wait, and nothing has moved since */
	struct held_file file;
	struct timespec timeout;
	struct deadline deadline;
};

static atomic_bool low_water_in_use;

void transfer_expect_low_water(void)
{
	store_relaxed(&low_water_in_use, true);
}

int socket_option(int fd, int option)
{
	int value = 0;

	return getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){sizeof(value)}) ? 0 : value;
}

size_t vector_size(const struct iovec *vector, size_t count)
{
	size_t size = 0;

	for (size_t i = 0; i < count; i++)
		size = min(size + min(vector[i].iov_len, MOST_BYTES), MOST_BYTES);
	return size;
}

bool vector_has_room(const struct iovec *vector, int count)
{
	return vector && count > 0 && count <= IOV_MAX && vector_size(vector, count);
}

static short events_of(const struct transfer *t)
{
	return t->sends ? POLLOUT : POLLIN;
}

/* What is left. The caller's vector must not change, so a buffer that is partly done goes by itself, in *part. */
static struct msghdr rest_of(const struct transfer *t, struct iovec *part)
{
	struct msghdr rest = *t->message;
	size_t skip = t->done;

	while (rest.msg_iovlen > 1 && skip >= rest.msg_iov->iov_len) {
		skip -= rest.msg_iov++->iov_len;
		rest.msg_iovlen--;
	}
	if (skip) {
		*part = (struct iovec){(char *)rest.msg_iov->iov_base + skip, rest.msg_iov->iov_len - skip};
		rest.msg_iov = part;
		rest.msg_iovlen = 1;
	}
	return rest;
}

static ssize_t first_on_socket(struct transfer *t)
{
	int flags = t->flags | MSG_DONTWAIT;

	if (t->manner != BY_BUFFER)
		return t->sends ? LIBC(sendmsg)(t->fd, t->message, flags) : LIBC(recvmsg)(t->fd, t->message, flags);

	const struct iovec *only = t->message->msg_iov;

	return t->sends ? LIBC(send)(t->fd, only->iov_base, only->iov_len, flags)
	                : LIBC(recv)(t->fd, only->iov_base, only->iov_len, flags);
}

/* A call that has moved something returns the count, and leaves a broken connection for the next one to report. */
static bool is_broken(const struct transfer *t)
{
	int unread = 0;

	return (events_now(t->fd, 0) & (POLLERR | POLLHUP)) == (POLLERR | POLLHUP) &&
	       (t->sends || ioctl(t->fd, FIONREAD, &unread) || !unread);
}

static ssize_t next_on_socket(struct transfer *t)
{
	struct iovec part;
	struct msghdr rest = rest_of(t, &part);

	if (is_broken(t))
		return 0;
	rest.msg_controllen = t->sends ? 0 : t->control_room;
	if (t->sends)
		return LIBC(sendmsg)(t->fd, &rest, t->flags | MSG_DONTWAIT | MSG_NOSIGNAL);
	rest.msg_name = NULL;

	ssize_t got = LIBC(recvmsg)(t->fd, &rest, t->flags | MSG_DONTWAIT);

	if (got > 0) {
		t->message->msg_controllen = rest.msg_controllen;
		t->message->msg_flags |= rest.msg_flags;
	}
	return got;
}

static ssize_t plainly(const struct transfer *t, const struct iovec *vector, size_t count)
{
	if (t->manner == BY_VECTOR)
		return t->sends ? LIBC(writev)(t->fd, vector, (int)count) : LIBC(readv)(t->fd, vector, (int)count);
	return t->sends ? LIBC(write)(t->fd, vector->iov_base, vector->iov_len)
	                : LIBC(read)(t->fd, vector->iov_base, vector->iov_len);
}

/* Whether a file that is not ready would keep a call waiting until it is. */
static bool waits_until_ready(const struct transfer *t)
{
	int status = fcntl(t->fd, F_GETFL);
	struct termios line;

	if (status < 0 || status & (O_NONBLOCK | O_PATH) || (status & O_ACCMODE) == (t->sends ? O_RDONLY : O_WRONLY))
		return false;
	return t->sends || tcgetattr(t->fd, &line) || line.c_lflag & ICANON || line.c_cc[VMIN];
}

static ssize_t after_polling(const struct transfer *t, const struct msghdr *rest)
{
	if (!events_now(t->fd, events_of(t))) {
		if (!waits_until_ready(t))
			return plainly(t, rest->msg_iov, rest->msg_iovlen);
		errno = EAGAIN;
		return -1;
	}
	if (!t->sends || vector_size(rest->msg_iov, rest->msg_iovlen) <= PIPE_BUF)
		return plainly(t, rest->msg_iov, rest->msg_iovlen);

	/* A pipe that is ready promises room for no more than this. */
	return plainly(t, &(struct iovec){rest->msg_iov->iov_base, min(rest->msg_iov->iov_len, PIPE_BUF)}, 1);
}

static ssize_t step_on_file(struct transfer *t)
{
	struct iovec part;
	struct msghdr rest = rest_of(t, &part);

	if (t->method == NOWAIT) {
		ssize_t moved =
			(t->sends ? pwritev2 : preadv2)(t->fd, rest.msg_iov, (int)rest.msg_iovlen, -1, RWF_NOWAIT);

		if (moved >= 0 || errno != EOPNOTSUPP)
			return moved;
		t->method = POLL_FIRST;
	}
	return t->method == POLL_FIRST ? after_polling(t, &rest)
	                               : plainly(t, t->message->msg_iov, t->message->msg_iovlen);
}

/* On a disk or a device, RWF_NOWAIT may cut short a call that would have been whole. */
static enum method method_for_file(const struct transfer *t)
{
	struct stat status;

	if (fstat(t->fd, &status))
		return AS_IT_IS;
	if (S_ISFIFO(status.st_mode) || !(status.st_mode & S_IFMT))
		return NOWAIT;
	/* A device other than a terminal may take each write as a record, which must not be cut up. */
	return S_ISCHR(status.st_mode) && (!t->sends || isatty(t->fd)) ? POLL_FIRST : AS_IT_IS;
}

/* Returns the bytes moved, or -errno. */
static ssize_t step(struct transfer *t)
{
	if (t->method == DONTWAIT) {
		ssize_t moved = from_libc(t->done ? next_on_socket(t) : first_on_socket(t));

		if (moved != -ENOTSOCK || t->manner == BY_MESSAGE)
			return moved;
		t->method = method_for_file(t);
	}
	return from_libc(step_on_file(t));
}

static bool has_descriptors(struct msghdr *message)
{
	for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part; part = CMSG_NXTHDR(message, part))
		if (part->cmsg_level == SOL_SOCKET && part->cmsg_type == SCM_RIGHTS)
			return true;
	return message->msg_flags & MSG_CTRUNC;
}

/* Whether the blocking call would go on after so many bytes. */
static bool wants_more(const struct transfer *t, size_t moved)
{
	bool may_gather = t->method == DONTWAIT && (t->flags & MSG_WAITALL || load_relaxed(&low_water_in_use));

	if (!(t->sends ? t->method != AS_IT_IS : may_gather) ||
	    moved >= vector_size(t->message->msg_iov, t->message->msg_iovlen))
		return false;
	if (t->sends)
		return true;
	if (socket_option(t->fd, SO_TYPE) != SOCK_STREAM || has_descriptors(t->message))
		return false;
	/* A peek at a local socket takes what is there. */
	if (t->flags & MSG_PEEK && socket_option(t->fd, SO_DOMAIN) == AF_UNIX)
		return false;
	return t->flags & MSG_WAITALL || moved < (size_t)socket_option(t->fd, SO_RCVLOWAT);
}

static void start_clock(struct transfer *t)
{
	t->deadline = deadline_after(is_positive(&t->timeout) ? &t->timeout : NULL);
}

/* False if the file does not block. */
static bool prepare_to_wait(struct transfer *t)
{
	int status = fcntl(t->fd, F_GETFL);
	struct timeval timeout = {0};

	if (status < 0 || status & O_NONBLOCK || !hold_file(t->fd, &t->file))
		return false;
	if (t->method == DONTWAIT && !getsockopt(t->fd, SOL_SOCKET, t->sends ? SO_SNDTIMEO : SO_RCVTIMEO, &timeout,
	                                         &(socklen_t){sizeof(timeout)}))
		TIMEVAL_TO_TIMESPEC(&timeout, &t->timeout);
	start_clock(t);
	t->out = may_step_out(FOR_EVENT);
	t->has_waited = true;
	return true;
}

/* Returns 0 to try again, or -errno. has_moved says that the call has a count to return. */
static int wait_for_turn(struct transfer *t, bool has_moved)
{
	if (!t->has_waited && !prepare_to_wait(t))
		return -EAGAIN;

	/* As in the kernel, a call with a timeout or a count is never restarted. */
	bool restarts = !t->deadline.is_set && !has_moved;

	for (;;) {
		if (interrupted_since(t->mark, restarts))
			return -EINTR;
		if (deadline_has_passed(&t->deadline))
			return -EAGAIN;

		bool lies = t->was_ready && events_now(t->fd, events_of(t));
		struct deadline until = lies ? deadline_within(&t->deadline, RETRY_NS) : t->deadline;
		int ready = await_file(t->out, &t->file, (short)(lies ? 0 : events_of(t)), &until);

		t->was_ready = ready > 0 || lies;
		if (t->was_ready && ready >= 0)
			return 0;
		if (ready < 0 && (ready != -EINTR || !restarts))
			return ready;
	}
}

static void advance(struct transfer *t, size_t moved)
{
	t->done += moved;
	t->was_ready = false;
	/* A local socket gives each piece the whole timeout. */
	if (t->sends && t->deadline.is_set && socket_option(t->fd, SO_DOMAIN) == AF_UNIX)
		start_clock(t);
}

/* A peek consumes nothing, so each try starts again. */
static ssize_t peek(struct transfer *t)
{
	for (;;) {
		ssize_t seen = step(t);

		if (seen != -EAGAIN && (seen <= 0 || !wants_more(t, seen) || events_now(t->fd, POLLRDHUP) & POLLRDHUP))
			return seen;

		int err = wait_for_turn(t, seen > 0);

		if (err)
			return seen > 0 ? seen : err;
		if (seen > 0)
			t->message->msg_controllen = t->control_room;
	}
}

static ssize_t move(struct transfer *t)
{
	for (;;) {
		ssize_t moved = step(t);

		if (moved > 0) {
			advance(t, moved);
			if (wants_more(t, t->done))
				continue;
		} else if (moved == -EAGAIN || moved == -EINPROGRESS) {
			/* The second is a TCP fast open, whose first write connects. */
			int err = wait_for_turn(t, t->done);

			if (!err)
				continue;
			moved = err == -EAGAIN ? moved : err;
		}
		return t->done ? (ssize_t)t->done : moved;
	}
}

/* The kernel would not open another thread's stack, and a second try could not bring a datagram back. */
static void reach_buffers(const struct msghdr *message)
{
	for (size_t i = 0; message->msg_iov && message->msg_iovlen <= IOV_MAX && i < message->msg_iovlen; i++)
		xpfo_locals_reach(message->msg_iov[i].iov_base);
	if (message->msg_name)
		xpfo_locals_reach(message->msg_name);
	if (message->msg_control)
		xpfo_locals_reach(message->msg_control);
}

static ssize_t nothing_received(struct msghdr *message)
{
	message->msg_namelen = 0;
	message->msg_controllen = 0;
	message->msg_flags = 0;
	return 0;
}

static ssize_t run(int fd, struct msghdr *message, int flags, enum manner manner, bool sends)
{
	int saved = errno;
	struct transfer t = {
		.fd = fd,
		.flags = flags,
		.sends = sends,
		.manner = manner,
		.message = message,
		.control_room = message->msg_controllen,
		.mark = signals_mark(),
	};

	reach_buffers(message);

	ssize_t result = !sends && flags & MSG_PEEK ? peek(&t) : move(&t);

	/* A program ends another thread's wait on a socket by shutdown(), and may close it before that thread is back.
	 */
	if (result == -EBADF && t.has_waited && t.method == DONTWAIT)
		result = sends ? -EPIPE : nothing_received(message);
	return to_libc(result, saved);
}

ssize_t transfer_in(int fd, struct msghdr *message, int flags, enum manner manner)
{
	return run(fd, message, flags, manner, false);
}

ssize_t transfer_out(int fd, const struct msghdr *message, int flags, enum manner manner)
{
	return run(fd, (struct msghdr *)message, flags, manner, true);
}
