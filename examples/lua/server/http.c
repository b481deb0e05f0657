/* SPDX-License-Identifier: MIT */
/*
 * Turns HTTP into requests, and their replies back into HTTP. libevent's evhttp speaks the protocol, and this file adds
 * the limits that it lacks.
 *
 * A connection has at most one request, and keeps its place until that is answered, even if the client has gone. So the
 * limit on connections also bounds the batch and the relay.
 */
#include <errno.h>
#include <event2/bufferevent.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "server.h"

enum {
	MAX_HEAD = 64 << 10,
	MAX_COST = 2 * MAX_HEAD,
	STEP_COST = 64,
	SWEEP_MS = 250,
	TIMEOUT_WHEN_FULL_MS = 1000,
};

enum phase {
	RECEIVING, /* evhttp reads a request, or refuses one by itself */
	RUNNING,   /* the request has been submitted */
	SENDING,   /* its reply waits for the client */
};

struct connection {
	struct request request; /* first, so that a reply finds the rest */
	LIST_ENTRY(connection) entry;
	struct http *http;
	struct bufferevent *stream;
	struct evhttp_connection *link; /* NULL until it is adopted, and once it is closed */
	struct event *check;            /* does what cannot be done inside a call from evhttp */
	enum phase phase;
	size_t cost;        /* of the request that is arriving; see on_input() */
	unsigned waited_ms; /* for the client to send a whole request, or to take more of a reply */
	size_t unsent;      /* at the last sweep */

	struct evhttp_request *client;
	char *path;
	unsigned reporter; /* the worker whose statistics come next */
	size_t reply_len;
};

struct http {
	struct worker *worker;
	struct evhttp *server;
	struct evconnlistener *listener;
	struct event *sweep;
	LIST_HEAD(, connection) connections;
	unsigned count;
	struct connection *parsing; /* the one whose input evhttp touched last */
	bool draining;
	size_t unanswered; /* requests whose replies have not been sent in full */
	size_t backlog;    /* the bytes of those replies */
};

/* == Requests and replies == */

static void answered(struct connection *connection)
{
	struct http *http = connection->http;

	http->backlog -= connection->reply_len;
	free(connection->path);
	connection->phase = RECEIVING;
	connection->reply_len = connection->unsent = connection->reporter = connection->waited_ms = 0;
	if (--http->unanswered == 0 && http->draining)
		worker_drained(http->worker);
}

static void release(struct connection *connection)
{
	struct http *http = connection->http;

	if (connection->phase != RECEIVING)
		answered(connection);
	LIST_REMOVE(connection, entry);
	event_free(connection->check);
	free(connection);
	if (http->count-- == options.connections && !http->draining)
		must_work(evconnlistener_enable(http->listener));
}

static void on_sent(struct evhttp_request *client, void *connection)
{
	(void)client;
	answered(connection);
}

/* The statistics page comes in parts, one from each worker, and is limited as a whole. */
static void reply(struct request *request, int status, struct text body)
{
	struct connection *connection = (struct connection *)request;
	struct http *http = connection->http;
	struct evhttp_request *client = connection->client;
	struct evkeyvalq *headers = evhttp_request_get_output_headers(client);
	struct evbuffer *output = evhttp_request_get_output_buffer(client);

	http->backlog -= connection->reply_len;
	if (backlog_refuses(http->backlog, connection->reply_len + body.len))
		refuse_large_reply(&status, &body);
	if (status != HTTP_OK)
		must_work(evbuffer_drain(output, connection->reply_len));
	must_work(evbuffer_add(output, body.data, body.len));
	connection->reply_len = evbuffer_get_length(output);
	http->backlog += connection->reply_len;
	if (request->kind == REQUEST_STATS && status == HTTP_OK && ++connection->reporter < options.workers) {
		worker_submit(http->worker, connection->reporter, request);
		return;
	}
	if (status != HTTP_OK)
		must_work(evbuffer_add(output, "\n", 1));
	must_work(evhttp_add_header(headers, "Content-Type", "text/plain; charset=utf-8"));
	must_work(evhttp_add_header(headers, "X-Content-Type-Options", "nosniff"));
	if (http->draining)
		must_work(evhttp_add_header(headers, "Connection", "close"));
	connection->phase = SENDING;
	evhttp_request_set_on_complete_cb(client, on_sent, connection);
	evhttp_send_reply(client, status, NULL, NULL);
	if (connection->link) /* evhttp would buffer all that the client sends while the reply waits */
		must_work(bufferevent_disable(connection->stream, EV_READ));
	else /* the client has gone, and sending only freed the request */
		release(connection);
}

/* Fills in the kind and the name. No name of a file holds a slash, so no tenant can hide the other pages. */
static bool route(struct request *request, char *path)
{
	if (*path != '/')
		return false;
	request->name = path + 1;
	char *rest = strchr(path + 1, '/');
	if (!rest)
		request->kind = REQUEST_HANDLE;
	else if (!strcmp(path, "/-/stats"))
		request->kind = REQUEST_STATS;
	else if (options.overread && !strcmp(rest, "/overread"))
		request->kind = REQUEST_OVERREAD;
	else
		return false;
	if (rest)
		*rest = '\0';
	return true;
}

static void on_request(struct evhttp_request *client, void *arg)
{
	const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(client);
	const char *path = evhttp_uri_get_path(uri), *query = evhttp_uri_get_query(uri);
	struct http *http = arg;
	struct connection *connection = http->parsing; /* evhttp has just taken the request's last line from it */
	struct request *request = &connection->request;
	size_t len;

	if (connection->link != evhttp_request_get_connection(client))
		errx(1, "a request came from an unexpected connection");
	*request = (struct request){.query = query ? query : "", .reply = reply};
	connection->phase = RUNNING;
	connection->cost = evbuffer_get_length(bufferevent_get_input(connection->stream));
	connection->client = client;
	connection->path = must(evhttp_uridecode(path ? path : "", false, &len));
	http->unanswered++;
	if (http->draining)
		request_fail(request, HTTP_SERVUNAVAIL, "the server is stopping");
	else if (strlen(connection->path) != len || !route(request, connection->path))
		request_fail(request, HTTP_NOTFOUND, "no such page");
	else
		worker_submit(http->worker, request->kind == REQUEST_STATS ? 0 : worker_for(request->name), request);
}

/* == Limits on connections == */

/*
 * evhttp's own limits miss chunk-size lines, the memory that each header takes besides its text, and the time to scan
 * an unfinished line again after each read. So a request is charged for all its bytes, and for each step that adds
 * some to the buffer or takes some out.
 */
static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *arg)
{
	struct connection *connection = arg;

	(void)input;
	connection->http->parsing = connection;
	connection->cost += change->n_added + STEP_COST;
	if (connection->cost > MAX_COST)
		event_active(connection->check, 0, 0);
}

static void on_closed(struct evhttp_connection *link, void *arg)
{
	struct connection *connection = arg;
	int fd = bufferevent_getfd(connection->stream);

	(void)link;
	/* Input that is left unread would reset the connection, and lose what the kernel has yet to send. */
	if (recv(fd, NULL, INT_MAX, MSG_TRUNC) < 0 && errno != EAGAIN && errno != ECONNRESET && errno != EPIPE &&
	    errno != ETIMEDOUT)
		warn("cannot discard a client's input");
	must_work(evbuffer_remove_cb(bufferevent_get_input(connection->stream), on_input, connection));
	connection->link = NULL;
	if (connection->phase != RUNNING)
		release(connection);
}

/* libevent 2.1 does not announce a new connection, but makes it the argument of its stream's callbacks. */
static void adopt(struct connection *connection)
{
	void *link;

	bufferevent_getcb(connection->stream, NULL, NULL, NULL, &link);
	bufferevent_decref(connection->stream);
	connection->link = link;
	if (link)
		evhttp_connection_set_closecb(link, on_closed, connection);
	else /* evhttp could not set it up */
		release(connection);
}

static void on_check(evutil_socket_t fd, short what, void *arg)
{
	struct connection *connection = arg;

	(void)fd;
	(void)what;
	if (connection->phase != RECEIVING)
		return;
	if (!connection->link)
		adopt(connection);
	else if (connection->cost > MAX_COST)
		evhttp_connection_free(connection->link);
}

static struct bufferevent *on_accept(struct event_base *base, void *arg)
{
	struct connection *connection = must(calloc(1, sizeof(*connection)));
	struct http *http = arg;

	connection->http = http;
	connection->stream = must(bufferevent_socket_new(base, -1, 0));
	connection->check = must(event_new(base, -1, 0, on_check, connection));
	must(evbuffer_add_cb(bufferevent_get_input(connection->stream), on_input, connection));
	bufferevent_incref(connection->stream); /* for adopt(), which runs before the first read */
	event_active(connection->check, 0, 0);
	LIST_INSERT_HEAD(&http->connections, connection, entry);
	if (++http->count >= options.connections)
		must_work(evconnlistener_disable(http->listener));
	return connection->stream;
}

static bool overdue(const struct connection *connection, bool full)
{
	char byte;

	if (connection->waited_ms > options.timeout_ms || (full && connection->waited_ms > TIMEOUT_WHEN_FULL_MS))
		return true;
	/* A client that sends on and reads nothing is likely stuck in a write, which only a hang-up will end. */
	return connection->phase == SENDING && connection->waited_ms > options.timeout_ms / 6 &&
	       recv(bufferevent_getfd(connection->stream), &byte, 1, MSG_PEEK) > 0;
}

/*
 * evhttp's timeout starts again with every byte, so a trickle would never meet it. This counts sweeps and reads no
 * clock, so that a client is not blamed for the time that scripts took.
 */
static void on_sweep(evutil_socket_t fd, short what, void *arg)
{
	struct http *http = arg;
	bool full = http->count >= options.connections;

	(void)fd;
	(void)what;
	for (struct connection *connection = LIST_FIRST(&http->connections), *next; connection; connection = next) {
		next = LIST_NEXT(connection, entry);
		if (!connection->link || connection->phase == RUNNING)
			continue;
		size_t unsent = evbuffer_get_length(bufferevent_get_output(connection->stream));
		if (connection->phase == SENDING && unsent != connection->unsent)
			connection->waited_ms = 0;
		connection->unsent = unsent;
		connection->waited_ms += SWEEP_MS;
		if (overdue(connection, full))
			evhttp_connection_free(connection->link);
	}
}

struct http *http_new(struct worker *worker)
{
	struct timeval period = timeval_of(SWEEP_MS);
	struct http *http = must(calloc(1, sizeof(*http)));

	http->worker = worker;
	http->server = must(evhttp_new(worker->base));
	evhttp_set_allowed_methods(http->server, EVHTTP_REQ_GET);
	evhttp_set_max_headers_size(http->server, MAX_HEAD);
	evhttp_set_max_body_size(http->server, 0);
	evhttp_set_bevcb(http->server, on_accept, http);
	evhttp_set_gencb(http->server, on_request, http);
	http->listener = worker_listen(worker, worker->listener, NULL, NULL);
	must(evhttp_bind_listener(http->server, http->listener));
	http->sweep = must(event_new(worker->base, -1, EV_PERSIST, on_sweep, http));
	must_work(event_add(http->sweep, &period));
	return http;
}

void http_drain(struct http *http)
{
	must_work(evconnlistener_disable(http->listener));
	http->draining = true;
	if (http->unanswered == 0)
		worker_drained(http->worker);
}

void http_free(struct http *http)
{
	for (struct connection *connection = LIST_FIRST(&http->connections), *next; connection; connection = next) {
		next = LIST_NEXT(connection, entry);
		if (!connection->link) /* it was accepted in the loop's last pass */
			adopt(connection);
	}
	event_free(http->sweep);
	evhttp_free(http->server);
	free(http);
}
