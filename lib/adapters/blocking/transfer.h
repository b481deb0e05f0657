/* SPDX-License-Identifier: MIT */
/* Reading and writing as a blocking call would, in steps that cannot wait. The data never leaves the tenant. */
#pragma once

#include "adapters/blocking/wait.h"

/* How the program asked. */
enum manner {
	BY_BUFFER,  /* read() or write(), on any kind of file */
	BY_VECTOR,  /* readv() or writev(), likewise */
	BY_MESSAGE, /* a call for sockets */
};

/* These take the flags of recvmsg() and sendmsg(), and return as they do. */
ssize_t transfer_in(int fd, struct msghdr *message, int flags, enum manner manner);
ssize_t transfer_out(int fd, const struct msghdr *message, int flags, enum manner manner);

/* A socket of the process has SO_RCVLOWAT, so a short read is worth a look at that. */
void transfer_expect_low_water(void);

/* An integer option at SOL_SOCKET, or 0. */
int socket_option(int fd, int option);

/* The bytes that one call could move. */
size_t vector_size(const struct iovec *vector, size_t count);

/* Whether the kernel takes so many buffers, and they have any room. If not, the call returns at once. */
bool vector_has_room(const struct iovec *vector, int count);
