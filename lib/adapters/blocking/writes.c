/* SPDX-License-Identifier: MIT */
/* write() and its kin. */
#include <limits.h>
#include <sys/eventfd.h>

#include "adapters/blocking/transfer.h"

static bool may_wait(int flags)
{
	return in_tenant() && !(flags & (MSG_DONTWAIT | MSG_FASTOPEN));
}

static NOINLINE ssize_t send_one(int fd, const void *buf, size_t len, int flags, const struct sockaddr *to,
                                 socklen_t to_len, enum manner manner)
{
	struct msghdr message = {
		.msg_name = (void *)to,
		.msg_namelen = to_len,
		.msg_iov = &(struct iovec){(void *)buf, len},
		.msg_iovlen = 1,
	};

	return transfer_out(fd, &message, flags, manner);
}

WRAPPER ssize_t write(int fd, const void *buf, size_t len)
{
	return in_tenant() && len ? send_one(fd, buf, len, 0, NULL, 0, BY_BUFFER) : LIBC(write)(fd, buf, len);
}

WRAPPER ssize_t writev(int fd, const struct iovec *vector, int count)
{
	if (!in_tenant() || !vector_has_room(vector, count))
		return LIBC(writev)(fd, vector, count);
	return transfer_out(fd, &(struct msghdr){.msg_iov = (struct iovec *)vector, .msg_iovlen = count}, 0, BY_VECTOR);
}

WRAPPER ssize_t send(int fd, const void *buf, size_t len, int flags)
{
	return may_wait(flags) ? send_one(fd, buf, len, flags, NULL, 0, BY_MESSAGE) : LIBC(send)(fd, buf, len, flags);
}

WRAPPER ssize_t sendto(int fd, const void *buf, size_t len, int flags, __CONST_SOCKADDR_ARG to, socklen_t to_len)
{
	if (!may_wait(flags) || to_len > sizeof(struct sockaddr_storage))
		return LIBC(sendto)(fd, buf, len, flags, to, to_len);
	return send_one(fd, buf, len, flags, to.__sockaddr__, to_len, BY_MESSAGE);
}

WRAPPER ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	if (!may_wait(flags) || !message)
		return LIBC(sendmsg)(fd, message, flags);
	return transfer_out(fd, message, flags, BY_MESSAGE);
}

WRAPPER int sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags)
{
	if (!may_wait(flags) || !messages || !count)
		return LIBC(sendmmsg)(fd, messages, count, flags);

	int saved = errno, done = 0;
	bool whole;

	do {
		const struct msghdr *message = &messages[done].msg_hdr;
		ssize_t sent = transfer_out(fd, message, flags, BY_MESSAGE);

		if (sent < 0)
			return (int)to_libc(done ? done : -errno, saved);
		messages[done++].msg_len = sent;
		whole = (size_t)sent == vector_size(message->msg_iov, message->msg_iovlen);
	} while (whole && (unsigned)done < min(count, IOV_MAX));
	return done;
}

WRAPPER int eventfd_write(int fd, eventfd_t value)
{
	return write(fd, &value, sizeof(value)) == sizeof(value) ? 0 : -1;
}
