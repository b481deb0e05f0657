/* SPDX-License-Identifier: MIT */
/* Receiving and sending for closed tenants, through a host buffer that is wiped after each use. */
#include <stdlib.h>
#include <string.h>
#include <xpfo/io.h>

#include "os/io.h"
#include "util/error.h"

/* A stream moves in pieces, so that a socket with little room costs little copying. */
#define PIECE (64 * KIB)

/* Far above what a socket carries in one datagram with default settings. */
#define DATAGRAM_MAX (16 * MIB)

struct transfer {
	struct xpfo_tenant *tenant;
	int socket;
	char *bounce;
};

/* Moves up to len bytes, and leaves none of them in the bounce buffer. */
typedef int move_fn(const struct transfer *transfer, char *addr, size_t len, size_t *moved);

static int receive_piece(const struct transfer *transfer, char *addr, size_t len, size_t *moved)
{
	size_t got = 0;
	int err = os_socket_peek(transfer->socket, transfer->bounce, len, &got);

	if (!err)
		err = xpfo_copy_to(transfer->tenant, addr, transfer->bounce, got);
	if (!err)
		err = os_socket_consume(transfer->socket, transfer->bounce, got);
	explicit_bzero(transfer->bounce, got);
	*moved = got;
	return err;
}

static int send_piece(const struct transfer *transfer, char *addr, size_t len, size_t *moved)
{
	int err = xpfo_copy_from(transfer->tenant, transfer->bounce, addr, len);

	if (!err)
		err = os_socket_send(transfer->socket, transfer->bounce, len, moved);
	explicit_bzero(transfer->bounce, len);
	return err;
}

static int move_all(move_fn *move, struct xpfo_tenant *tenant, int socket, char *addr, size_t len, size_t *total)
{
	bool in_pieces = false;
	int err = !tenant || !total ? fail_null() : len > PIECE ? os_socket_is_stream(socket, &in_pieces) : 0;

	if (err)
		return err;
	if (move == send_piece && !in_pieces && len > DATAGRAM_MAX)
		return fail(EMSGSIZE, "a datagram is longer than 16 MiB");

	size_t piece = min(len, in_pieces ? PIECE : DATAGRAM_MAX), done = 0, moved = 0;
	struct transfer transfer = {tenant, socket, malloc(max(piece, 1))};

	if (!transfer.bounce)
		return fail_no_memory();
	/* A short count must mean that the socket has no more, which edge-triggered loops rely on. */
	do {
		err = move(&transfer, addr + done, min(piece, len - done), &moved);
		done += err ? 0 : moved;
	} while (!err && in_pieces && moved == piece && done < len);
	free(transfer.bounce);

	/* As with the system calls, progress hides an error until the next call. */
	if (err && !done)
		return err;
	*total = done;
	return 0;
}

int xpfo_recv(struct xpfo_tenant *tenant, int socket, void *addr, size_t len, size_t *received)
{
	if (!len)
		return fail(EINVAL, "len is 0, which would look like the end of the stream");
	return move_all(receive_piece, tenant, socket, addr, len, received);
}

int xpfo_send(struct xpfo_tenant *tenant, int socket, const void *addr, size_t len, size_t *sent)
{
	return move_all(send_piece, tenant, socket, (char *)addr, len, sent);
}
