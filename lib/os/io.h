/* SPDX-License-Identifier: MIT */
/* I/O on the caller's sockets and rings. Nothing here waits. */
#pragma once

#include "util/base.h"

struct io_uring;

/* Returns NULL if the process may make rings, or why not. */
const char *os_ring_probe(void);

/* Replaces one fixed buffer of a ring, or empties the slot if addr is NULL. A failure leaves the slot as it was. */
MUST_USE int os_ring_set_buffer(struct io_uring *ring, unsigned slot, void *addr, size_t len);

MUST_USE int os_socket_is_stream(int socket, bool *stream);

/* Leaves the bytes in the socket. -EMSGSIZE, for a datagram that does not fit, has still filled buf. */
MUST_USE int os_socket_peek(int socket, void *buf, size_t len, size_t *got);

/* Removes the len bytes that were peeked, by way of buf. */
MUST_USE int os_socket_consume(int socket, void *buf, size_t len);

MUST_USE int os_socket_send(int socket, const void *buf, size_t len, size_t *sent);
