/* SPDX-License-Identifier: MIT */
/* The C declarations of <xpfo/io.h> as release 0.1.0 had them. Never change them. */
#ifndef XPFO_IO_H
#define XPFO_IO_H
#include <xpfo/xpfo.h>
struct io_uring;
XPFO_API XPFO_MUST_USE int xpfo_io_register(struct xpfo_tenant *tenant, void *addr, size_t len, struct io_uring *ring,
                                            unsigned slot);
XPFO_API int xpfo_io_unregister(struct io_uring *ring, unsigned slot);
XPFO_API XPFO_MUST_USE int xpfo_recv(struct xpfo_tenant *tenant, int socket, void *addr, size_t len, size_t *received);
XPFO_API XPFO_MUST_USE int xpfo_send(struct xpfo_tenant *tenant, int socket, const void *addr, size_t len,
                                     size_t *sent);
#endif
