/* SPDX-License-Identifier: MIT */
/* zlib takes an allocator for each stream, so a stream's window, which is recent plaintext, can live in its tenant. */
#include "example.h"

#define ZLIB_CONST
#include <zlib.h>

struct client {
	struct xpfo_tenant *tenant;
	const char *line;
	z_stream deflater;
	int flush, status; /* zlib's argument and result */
	unsigned char packed[256];
};

static void *tenant_alloc(void *opaque, unsigned count, unsigned size)
{
	(void)opaque;
	return xpfo_calloc(count, size);
}

static void tenant_free(void *opaque, void *ptr)
{
	(void)opaque;
	xpfo_free(ptr);
}

static void start_inside(void *arg)
{
	struct client *client = arg;

	client->status = deflateInit(&client->deflater, Z_DEFAULT_COMPRESSION);
}

static int start(struct client *client)
{
	client->deflater = (z_stream){
		.zalloc = tenant_alloc,
		.zfree = tenant_free,
		.next_out = client->packed,
		.avail_out = sizeof(client->packed),
	};
	must_call(client->tenant, start_inside, client);
	return client->status;
}

static void feed_inside(void *arg)
{
	struct client *client = arg;

	client->status = deflate(&client->deflater, client->flush);
	if (client->status == Z_STREAM_END)
		client->status = deflateEnd(&client->deflater);
}

static int feed(struct client *client, int flush)
{
	client->deflater.next_in = (const unsigned char *)client->line;
	client->deflater.avail_in = (unsigned)strlen(client->line);
	client->flush = flush;
	must_call(client->tenant, feed_inside, client);
	return client->status;
}

static bool unpacks_to_lines(const struct client *client, size_t lines)
{
	unsigned char text[4096];
	unsigned long len = sizeof(text);
	size_t line_len = strlen(client->line);

	if (uncompress(text, &len, client->packed, client->deflater.total_out) != Z_OK || len != lines * line_len)
		return false;
	for (size_t i = 0; i < lines; i++)
		if (memcmp(text + i * line_len, client->line, line_len) != 0)
			return false;
	return true;
}

int main(void)
{
	enum {
		LINES = 100
	};
	struct xpfo_pool *pool;

	must(xpfo_pool_create(NULL, &pool));
	struct client alice = {.tenant = new_tenant(pool, "alice", 0), .line = "alice's log line\n"};
	struct client bob = {.tenant = new_tenant(pool, "bob", 0), .line = "bob's log line\n"};
	struct client small = {.tenant = new_tenant(pool, "small", 64 << 10)};

	claim(start(&alice) == Z_OK && start(&bob) == Z_OK, "two tenants each start a stream");
	claim(xpfo_owner(alice.deflater.state) == alice.tenant && xpfo_owner(bob.deflater.state) == bob.tenant,
	      "each stream's state is in its tenant");
	claim(start(&small) == Z_MEM_ERROR, "a tenant whose cap is too low gets Z_MEM_ERROR");

	bool fed = true;
	for (int i = 1; i <= LINES; i++) {
		int flush = i < LINES ? Z_NO_FLUSH : Z_FINISH;
		fed = fed && feed(&alice, flush) == Z_OK && feed(&bob, flush) == Z_OK;
	}
	claim(fed && unpacks_to_lines(&alice, LINES) && unpacks_to_lines(&bob, LINES),
	      "the streams take turns and round-trip");
	claim(heap_bytes(alice.tenant) + heap_bytes(bob.tenant) + heap_bytes(small.tenant) == 0,
	      "zlib left nothing behind");

	must(xpfo_pool_destroy(pool));
	return 0;
}
