/* SPDX-License-Identifier: MIT */
/* read() and its kin. */
#include <sys/eventfd.h>

#include "adapters/blocking/transfer.h"

/* libc declares these only under _FORTIFY_SOURCE. */
WRAPPER ssize_t __read_chk(int fd, void *buf, size_t len, size_t room);
WRAPPER ssize_t __recv_chk(int fd, void *buf, size_t len, size_t room, int flags);
WRAPPER ssize_t __recvfrom_chk(int fd, void *buf, size_t len, size_t room, int flags, __SOCKADDR_ARG from,
                               socklen_t *from_len);

static bool may_wait(int flags)
{
	return in_tenant() && !(flags & (MSG_DONTWAIT | MSG_OOB | MSG_ERRQUEUE));
}

static NOINLINE ssize_t read_inside(int fd, void *buf, size_t len)
{
	return transfer_in(fd, &(struct msghdr){.msg_iov = &(struct iovec){buf, len}, .msg_iovlen = 1}, 0, BY_BUFFER);
}

WRAPPER ssize_t read(int fd, void *buf, size_t len)
{
	return in_tenant() && len ? read_inside(fd, buf, len) : LIBC(read)(fd, buf, len);
}

WRAPPER ssize_t readv(int fd, const struct iovec *vector, int count)
{
	if (!in_tenant() || !vector_has_room(vector, count))
		return LIBC(readv)(fd, vector, count);
	return transfer_in(fd, &(struct msghdr){.msg_iov = (struct iovec *)vector, .msg_iovlen = count}, 0, BY_VECTOR);
}

static NOINLINE ssize_t receive(int fd, void *buf, size_t len, int flags, struct sockaddr *from, socklen_t *from_len)
{
	struct msghdr message = {
		.msg_name = from,
		.msg_namelen = from ? *from_len : 0,
		.msg_iov = &(struct iovec){buf, len},
		.msg_iovlen = 1,
	};
	ssize_t got = transfer_in(fd, &message, flags, BY_MESSAGE);

	if (got >= 0 && from)
		*from_len = message.msg_namelen;
	return got;
}

WRAPPER ssize_t recv(int fd, void *buf, size_t len, int flags)
{
	return may_wait(flags) ? receive(fd, buf, len, flags, NULL, NULL) : LIBC(recv)(fd, buf, len, flags);
}

WRAPPER ssize_t recvfrom(int fd, void *buf, size_t len, int flags, __SOCKADDR_ARG from, socklen_t *from_len)
{
	if (!may_wait(flags) || (from.__sockaddr__ && !from_len))
		return LIBC(recvfrom)(fd, buf, len, flags, from, from_len);
	return receive(fd, buf, len, flags, from.__sockaddr__, from_len);
}

WRAPPER ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	if (!may_wait(flags) || !message)
		return LIBC(recvmsg)(fd, message, flags);
	return transfer_in(fd, message, flags, BY_MESSAGE);
}

/* As in the kernel, the timeout is looked at only after each message. */
WRAPPER int recvmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags, struct timespec *timeout)
{
	if (!may_wait(flags) || !messages || !count ||
	    (timeout && (timeout->tv_sec < 0 || (unsigned long)timeout->tv_nsec >= NS_PER_SEC)))
		return LIBC(recvmmsg)(fd, messages, count, flags, timeout);

	struct deadline deadline = deadline_after(timeout);
	int saved = errno, done = 0;

	do {
		int more = done && flags & MSG_WAITFORONE ? MSG_DONTWAIT : 0;
		ssize_t got = recvmsg(fd, &messages[done].msg_hdr, (flags & ~MSG_WAITFORONE) | more);

		if (got < 0)
			return (int)to_libc(done ? done : -errno, saved);
		messages[done++].msg_len = got;
		if (timeout)
			*timeout = deadline_left(&deadline);
	} while ((unsigned)done < count && !deadline_has_passed(&deadline));
	return done;
}

WRAPPER int eventfd_read(int fd, eventfd_t *value)
{
	return read(fd, value, sizeof(*value)) == sizeof(*value) ? 0 : -1;
}

WRAPPER int setsockopt(int fd, int level, int option, const void *value, socklen_t len)
{
	if (level == SOL_SOCKET && option == SO_RCVLOWAT)
		transfer_expect_low_water();
	return LIBC(setsockopt)(fd, level, option, value, len);
}

ssize_t __read_chk(int fd, void *buf, size_t len, size_t room)
{
	check_room(len, room);
	return read(fd, buf, len);
}

ssize_t __recv_chk(int fd, void *buf, size_t len, size_t room, int flags)
{
	check_room(len, room);
	return recv(fd, buf, len, flags);
}

ssize_t __recvfrom_chk(int fd, void *buf, size_t len, size_t room, int flags, __SOCKADDR_ARG from, socklen_t *from_len)
{
	check_room(len, room);
	return recvfrom(fd, buf, len, flags, from, from_len);
}
