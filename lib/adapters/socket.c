/* SPDX-License-Identifier: MIT */
/* Receiving and sending for closed tenants, through a host buffer that is wiped after each use. */
#include <string.h>
#include <xpfo/io.h>

#include "os/io.h"
#include "util/error.h"
#include "util/memory.h"

/* Far above the largest datagram that a socket carries with default settings. */
#define BOUNCE_MAX (16 * MIB)

/* A stream is sent in pieces, so that a socket with little room costs little copying. */
#define PIECE (64 * KIB)

int xpfo_recv(struct xpfo_tenant *tenant, int socket, void *addr, size_t len, size_t *received)
{
	if (!tenant || !received)
		return fail_null();
	if (!len)
		return fail(EINVAL, "len is 0, which would look like the end of the stream");

	size_t room = min(len, BOUNCE_MAX), got = 0;
	char *bounce = own_malloc(room);

	if (!bounce)
		return fail_no_memory();

	int err = os_socket_peek(socket, bounce, room, &got);

	if (!err)
		err = xpfo_copy_to(tenant, addr, bounce, got);
	if (!err)
		err = os_socket_consume(socket, bounce, got);
	if (!err)
		*received = got;
	explicit_bzero(bounce, got);
	own_free(bounce);
	return err;
}

static int send_piece(struct xpfo_tenant *tenant, int socket, const void *addr, size_t len, size_t *sent)
{
	char *bounce = own_malloc(max(len, 1));

	if (!bounce)
		return fail_no_memory();

	int err = xpfo_copy_from(tenant, bounce, addr, len);

	if (!err)
		err = os_socket_send(socket, bounce, len, sent);
	explicit_bzero(bounce, len);
	own_free(bounce);
	return err;
}

int xpfo_send(struct xpfo_tenant *tenant, int socket, const void *addr, size_t len, size_t *sent)
{
	bool in_pieces = false;

	if (!tenant || !sent)
		return fail_null();

	int err = len > PIECE ? os_socket_is_stream(socket, &in_pieces) : 0;

	if (err)
		return err;
	if (!in_pieces && len > BOUNCE_MAX)
		return fail(EMSGSIZE, "a datagram is longer than 16 MiB");

	size_t done = 0;

	err = send_piece(tenant, socket, addr, in_pieces ? PIECE : len, &done);
	if (err)
		return err;
	/* Only a full socket may end this early, as edge-triggered loops wait after a short count. */
	for (size_t last = done; last == PIECE && done < len; done += last)
		if (send_piece(tenant, socket, (const char *)addr + done, min(PIECE, len - done), &last))
			break; /* as with send(2), progress hides an error until the next call */
	*sent = done;
	return 0;
}
