/* SPDX-License-Identifier: MIT */
/* Turns HTTP into requests, and their replies back into HTTP. */
#include <stdlib.h>

#include "server.h"

struct http {
	struct worker *worker;
	struct evhttp *server;
	struct evconnlistener *listener;
	bool draining;
	size_t unanswered; /* requests whose replies have not been sent in full */
	size_t backlog;    /* the bytes of those replies */
};

/* A request from a client of this worker. */
struct exchange {
	struct request request; /* first, so that a reply finds the rest */
	struct http *http;
	struct evhttp_request *client;
	char *path;
	unsigned reporter; /* the worker whose statistics come next */
	size_t reply_len;
};

static void answered(struct exchange *exchange)
{
	struct http *http = exchange->http;

	http->backlog -= exchange->reply_len;
	free(exchange->path);
	free(exchange);
	if (--http->unanswered == 0 && http->draining)
		worker_drained(http->worker);
}

static void on_lost(struct evhttp_connection *connection, void *exchange)
{
	(void)connection;
	answered(exchange);
}

static void on_sent(struct evhttp_request *client, void *exchange)
{
	evhttp_connection_set_closecb(evhttp_request_get_connection(client), NULL, NULL);
	answered(exchange);
}

static void reply(struct request *request, int status, struct text body)
{
	struct exchange *exchange = (struct exchange *)request;
	struct http *http = exchange->http;
	struct evhttp_request *client = exchange->client;
	struct evhttp_connection *connection = evhttp_request_get_connection(client);
	struct evkeyvalq *headers = evhttp_request_get_output_headers(client);
	struct evbuffer *output = evhttp_request_get_output_buffer(client);

	if (request->kind != REQUEST_STATS)
		limit_backlog(http->backlog, &status, &body);
	exchange->reply_len += body.len;
	http->backlog += body.len;
	must_work(evbuffer_add(output, body.data, body.len));
	if (request->kind == REQUEST_STATS && status == HTTP_OK && ++exchange->reporter < options.workers) {
		worker_submit(http->worker, exchange->reporter, request);
		return;
	}
	if (status != HTTP_OK)
		must_work(evbuffer_add(output, "\n", 1));
	must_work(evhttp_add_header(headers, "Content-Type", "text/plain; charset=utf-8"));
	must_work(evhttp_add_header(headers, "X-Content-Type-Options", "nosniff"));
	if (http->draining)
		must_work(evhttp_add_header(headers, "Connection", "close"));
	if (connection) {
		evhttp_connection_set_closecb(connection, on_lost, exchange);
		evhttp_request_set_on_complete_cb(client, on_sent, exchange);
	} else {
		answered(exchange); /* the client has gone, and sending only frees the request */
	}
	evhttp_send_reply(client, status, NULL, NULL);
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
	struct exchange *exchange = must(malloc(sizeof(*exchange)));
	struct request *request = &exchange->request;
	struct http *http = arg;
	size_t len;

	*exchange = (struct exchange){
		.request = {.query = query ? query : "", .reply = reply},
		.http = http,
		.client = client,
		.path = must(evhttp_uridecode(path ? path : "", false, &len)),
	};
	http->unanswered++;
	if (http->draining)
		request_fail(request, HTTP_SERVUNAVAIL, "the server is stopping");
	else if (strlen(exchange->path) != len || !route(request, exchange->path))
		request_fail(request, HTTP_NOTFOUND, "no such page");
	else
		worker_submit(http->worker, request->kind == REQUEST_STATS ? 0 : worker_for(request->name), request);
}

struct http *http_new(struct worker *worker)
{
	struct http *http = must(calloc(1, sizeof(*http)));

	http->worker = worker;
	http->server = must(evhttp_new(worker->base));
	evhttp_set_allowed_methods(http->server, EVHTTP_REQ_GET);
	evhttp_set_max_headers_size(http->server, 64 << 10);
	evhttp_set_max_body_size(http->server, 0);
	evhttp_set_timeout(http->server, 60);
	evhttp_set_gencb(http->server, on_request, http);
	http->listener = worker_listen(worker, worker->listener, NULL, NULL);
	must(evhttp_bind_listener(http->server, http->listener));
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
	evhttp_free(http->server);
	free(http);
}
