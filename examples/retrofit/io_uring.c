/* SPDX-License-Identifier: MIT */
/* A request is read into a closed tenant and the reply is written out of it, with io_uring or without. */
#include "example.h"

#include <ctype.h>
#include <errno.h>
#include <liburing.h>
#include <sys/socket.h>
#include <unistd.h>
#include <xpfo/io.h>

enum {
	SLOT = 0
};

struct connection {
	struct xpfo_tenant *tenant;
	int socket;
	void *buffer; /* the tenant's pages */
	size_t size;
};

struct request {
	unsigned char *text;
	size_t len;
};

static void shout(void *arg)
{
	const struct request *request = arg;

	for (size_t i = 0; i < request->len; i++)
		request->text[i] = (unsigned char)toupper(request->text[i]);
}

/* The only time that the tenant is open for a request. */
static void handle(const struct connection *conn, size_t len)
{
	must_call(conn->tenant, shout, &(struct request){conn->buffer, len});
}

static int submit_and_wait(struct io_uring *ring)
{
	struct io_uring_cqe *cqe;

	int err = io_uring_submit(ring);
	if (err >= 0)
		err = io_uring_wait_cqe(ring, &cqe);
	if (err < 0)
		return err;
	int result = cqe->res;
	io_uring_cqe_seen(ring, cqe);
	return result;
}

static bool serve_with_ring(const struct connection *conn, struct io_uring *ring)
{
	/* Once for each connection, not for each request. */
	must(xpfo_io_register(conn->tenant, conn->buffer, conn->size, ring, SLOT));

	io_uring_prep_read_fixed(io_uring_get_sqe(ring), conn->socket, conn->buffer, (unsigned)conn->size, 0, SLOT);
	int len = submit_and_wait(ring);
	bool served = len > 0;
	if (served) {
		handle(conn, (size_t)len);
		io_uring_prep_write_fixed(io_uring_get_sqe(ring), conn->socket, conn->buffer, (unsigned)len, 0, SLOT);
		served = submit_and_wait(ring) == len;
	}

	must(xpfo_io_unregister(ring, SLOT));
	return served;
}

/* A server calls this when its event loop finds the socket readable. */
static bool serve_without_ring(const struct connection *conn)
{
	size_t len, sent;

	must(xpfo_recv(conn->tenant, conn->socket, conn->buffer, conn->size, &len));
	handle(conn, len);
	must(xpfo_send(conn->tenant, conn->socket, conn->buffer, len, &sent));
	return sent == len;
}

static bool ask(int client)
{
	return write(client, "hello", 5) == 5;
}

static bool answered(int client)
{
	char reply[8];

	return read(client, reply, sizeof(reply)) == 5 && memcmp(reply, "HELLO", 5) == 0;
}

int main(void)
{
	struct xpfo_pool *pool;
	struct io_uring ring;
	int ends[2];

	claim(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0, "a client connects");
	must(xpfo_pool_create(NULL, &pool));
	struct connection conn = {new_tenant(pool, "alice", 0), ends[0], NULL, (size_t)sysconf(_SC_PAGESIZE)};
	must(xpfo_pages_alloc(conn.tenant, conn.size, &conn.buffer));
	claim(write(conn.socket, conn.buffer, 1) == -1 && errno == EFAULT,
	      "plain write() cannot reach the closed tenant");

	claim(ask(ends[1]) && serve_without_ring(&conn) && answered(ends[1]), "xpfo_recv() and xpfo_send() can");

	int err = io_uring_queue_init(4, &ring, 0);
	if (err == 0) {
		err = io_uring_register_buffers_sparse(&ring, SLOT + 1);
		if (err == 0)
			claim(ask(ends[1]) && serve_with_ring(&conn, &ring) && answered(ends[1]), "so can io_uring");
		io_uring_queue_exit(&ring);
	}
	if (err)
		printf("no io_uring here: %s\n", strerror(-err));

	must(xpfo_pool_destroy(pool));
	return 0;
}
