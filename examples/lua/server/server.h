/* SPDX-License-Identifier: MIT */
/*
 * How the parts of the server fit together.
 *
 * main.c starts workers. Each worker accepts connections on the one port (http.c) and owns a share of the tenants
 * (tenants.c). A request for a tenant of another worker goes there and back over a local socket (relay.c). Workers
 * share nothing but a pool, and only if they are threads, so nothing here takes a lock.
 */
#ifndef SERVER_H
#define SERVER_H

#include <err.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <string.h>

#include "../script.h"
#include "options.h"

/* A tenant that runs out of memory gets an error. A worker that does, or cannot set itself up, exits. */
static inline void *must(void *ptr)
{
	if (!ptr)
		err(1, "out of resources");
	return ptr;
}

static inline void must_work(int result)
{
	if (result < 0)
		err(1, "out of resources");
}

static inline struct timeval timeval_of(unsigned ms)
{
	return (struct timeval){.tv_sec = ms / 1000, .tv_usec = ms % 1000 * 1000L};
}

/* == Requests == */

enum request_kind {
	REQUEST_HANDLE,
	REQUEST_OVERREAD, /* the query names the victim */
	REQUEST_STATS,
};

/* Whoever submits a request keeps it and its strings alive until reply is called, which happens exactly once. */
struct request {
	enum request_kind kind;
	const char *name;
	const char *query;
	/* Called outside any tenant. The body lasts until it returns. */
	void (*reply)(struct request *request, int status, struct text body);
	struct tenants *tenants; /* set by tenants_submit() */
};

static inline struct text text_of(const char *string)
{
	return (struct text){string, strlen(string)};
}

static inline void request_fail(struct request *request, int status, const char *why)
{
	request->reply(request, status, text_of(why));
}

/*
 * Replies wait in memory that no tenant's cap counts, so a large one is refused if too many bytes already wait. Small
 * ones always pass, so that one tenant's slow clients do not shut out the rest; there is at most one for each
 * connection.
 */
static inline bool backlog_refuses(size_t waiting, size_t len)
{
	return len > 64 << 10 && waiting >= (size_t)options.backlog_mib << 20;
}

static inline void refuse_large_reply(int *status, struct text *body)
{
	*status = HTTP_SERVUNAVAIL;
	*body = text_of("too many large replies are waiting to be sent");
}

/* == worker.c == */

struct worker {
	unsigned index;
	int listener;           /* the port, shared by all workers */
	const int *inboxes;     /* a listening local socket for each worker */
	int stop_fd;            /* reaches its end when the server is to stop */
	int busy_fd;            /* this worker's own, closed once it has answered its last client */
	int all_done_fd;        /* reaches its end when every busy_fd is closed */
	struct xpfo_pool *pool; /* NULL under --protect none */

	struct event_base *base;
	struct http *http;
	struct relay *relay;
	struct tenants *tenants;
};

/* Serves until the server stops. The fields of the first group are the caller's to fill. */
void worker_run(struct worker *worker);

/* Accepts connections from a listening socket, which stays open when the listener is freed. */
struct evconnlistener *worker_listen(struct worker *worker, int fd, evconnlistener_cb on_accept, void *arg);

/* The index of the worker that owns a tenant. */
unsigned worker_for(const char *name);

/* Hands a request to the worker with that index, which may be this one. */
void worker_submit(struct worker *worker, unsigned index, struct request *request);

/* Says that this worker has stopped taking requests from clients and has answered them all. */
void worker_drained(struct worker *worker);

/* == http.c == */

struct http *http_new(struct worker *worker);

/* Stops accepting, and calls worker_drained() once the last reply has been sent. */
void http_drain(struct http *http);
void http_free(struct http *http);

/* == relay.c == */

/* A listening socket for struct worker's inboxes. */
int relay_inbox(void);
struct relay *relay_new(struct worker *worker);
void relay_submit(struct relay *relay, unsigned index, struct request *request);
void relay_free(struct relay *relay);

/* == tenants.c == */

struct tenants *tenants_new(struct worker *worker);
void tenants_submit(struct tenants *tenants, struct request *request);
void tenants_free(struct tenants *tenants);

/* == log.c == */

/* Replaces stdout and stderr with streams that drop what their reader is too slow to take. */
void log_start(void);

/* == stats.c == */

struct folder;
void stats_reply(const struct folder *folder, struct request *request);

#endif
