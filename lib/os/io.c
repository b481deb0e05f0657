/* SPDX-License-Identifier: MIT */
/* I/O on the caller's sockets and rings. The C library's recv and send are cancellation points, hence syscall(). */
#include "os/io.h"

#include <liburing.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/error.h"

const char *os_ring_probe(void)
{
	struct io_uring_params params = {0};

	/* Only a kernel that would make a ring goes on to object to its size. */
	return syscall(SYS_io_uring_setup, 0, &params) < 0 && errno == EINVAL ? NULL : "io_uring is denied or missing";
}

int os_ring_set_buffer(struct io_uring *ring, unsigned slot, void *addr, size_t len)
{
	struct iovec range = {addr, len};
	__u64 no_tag = 0;
	int result = io_uring_register_buffers_update_tag(ring, slot, &range, &no_tag, 1);

	switch (-result) {
	case EINVAL:
	case ENXIO:
	case EOVERFLOW:
		return fail(EINVAL, "the ring has no such slot: see io_uring_register_buffers_sparse()");
	case ENOMEM:
		return fail(ENOMEM, "the pages cannot be pinned: see RLIMIT_MEMLOCK (ulimit -l)");
	case EFAULT:
		return fail(EFAULT, "a ring's buffer must be writable and at most 1 GiB");
	default:
		return result < 0 ? fail(-result, "io_uring_register failed") : 0;
	}
}

static int fail_socket(void)
{
	return fail(errno, errno == EAGAIN ? "the socket is not ready" : "a system call on the socket failed");
}

int os_socket_is_stream(int socket, bool *stream)
{
	int type;
	socklen_t size = sizeof(type);

	if (getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &size))
		return fail_socket();
	*stream = type == SOCK_STREAM;
	return 0;
}

static int receive(int socket, void *buf, size_t len, int flags, size_t *got)
{
	struct iovec range = {buf, len};
	struct msghdr message = {.msg_iov = &range, .msg_iovlen = 1};
	long n = syscall(SYS_recvmsg, socket, &message, flags | MSG_DONTWAIT);

	if (n < 0)
		return fail_socket();
	*got = n;
	return message.msg_flags & MSG_TRUNC ? fail(EMSGSIZE, "the next datagram is longer than the range") : 0;
}

int os_socket_peek(int socket, void *buf, size_t len, size_t *got)
{
	return receive(socket, buf, len, MSG_PEEK, got);
}

int os_socket_consume(int socket, void *buf, size_t len)
{
	size_t got;

	return receive(socket, buf, len, 0, &got);
}

int os_socket_send(int socket, const void *buf, size_t len, size_t *sent)
{
	long n = syscall(SYS_sendto, socket, buf, len, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);

	if (n < 0)
		return fail_socket();
	*sent = n;
	return 0;
}
