/* SPDX-License-Identifier: MIT */
/* Carries requests to the worker that owns their tenant, and the replies back, many to a system call. */
#include <event2/bufferevent.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/un.h>
#include <unistd.h>

#include "server.h"

/* Before each message. A request's bytes are its name and its query, each with a NUL; a reply's are the body. */
struct header {
	struct ticket *ticket; /* the asker's, which the owner only echoes */
	long code;             /* a request's kind, or a reply's status */
	size_t len;
};

/* A request that was sent, and awaits its reply. */
struct ticket {
	LIST_ENTRY(ticket) entry;
	struct request *request;
};

/* A request that was received. */
struct errand {
	struct request request; /* first, so that a reply finds the rest */
	struct link *link;
	struct ticket *ticket;
	char strings[];
};

/* One end of a connection. Requests flow from the worker that made it to the one that accepted it. */
struct link {
	LIST_ENTRY(link) entry;
	struct relay *relay;
	struct bufferevent *stream; /* NULL once closed */
	struct link **slot;         /* in the relay's outgoing, or NULL at the accepting end */
	LIST_HEAD(, ticket) tickets;
	size_t users; /* the stream and the errands */
};

struct relay {
	struct worker *worker;
	struct evconnlistener *inbox;
	LIST_HEAD(, link) links;
	size_t backlog;          /* the bytes of replies that wait, in all links together */
	struct link *outgoing[]; /* by worker; made on first use, and again after that worker crashed */
};

static void put(struct link *link, const void *data, size_t len)
{
	must_work(bufferevent_write(link->stream, data, len));
}

static void count_backlog(struct evbuffer *output, const struct evbuffer_cb_info *change, void *arg)
{
	struct relay *relay = arg;

	(void)output;
	relay->backlog += change->n_added - change->n_deleted;
}

static void link_release(struct link *link)
{
	if (--link->users == 0)
		free(link);
}

static void redeem(struct ticket *ticket, int status, struct text body)
{
	LIST_REMOVE(ticket, entry);
	ticket->request->reply(ticket->request, status, body);
	free(ticket);
}

static void link_close(struct link *link)
{
	LIST_REMOVE(link, entry);
	if (link->slot)
		*link->slot = NULL;
	else
		link->relay->backlog -= evbuffer_get_length(bufferevent_get_output(link->stream));
	bufferevent_free(link->stream);
	link->stream = NULL;
	for (struct ticket *ticket = LIST_FIRST(&link->tickets), *next; ticket; ticket = next) {
		next = LIST_NEXT(ticket, entry);
		redeem(ticket, 502, text_of("the worker that owns this tenant has gone"));
	}
	link_release(link);
}

static void reply(struct request *request, int status, struct text body)
{
	struct errand *errand = (struct errand *)request;

	if (errand->link->stream) {
		if (backlog_refuses(errand->link->relay->backlog, body.len))
			refuse_large_reply(&status, &body);
		put(errand->link, &(struct header){errand->ticket, status, body.len}, sizeof(struct header));
		put(errand->link, body.data, body.len);
	}
	link_release(errand->link);
	free(errand);
}

static void run_errand(struct link *link, const struct header *header, const char *strings)
{
	struct errand *errand = must(malloc(sizeof(*errand) + header->len));

	memcpy(errand->strings, strings, header->len);
	errand->request = (struct request){
		.kind = header->code,
		.name = errand->strings,
		.query = errand->strings + strlen(errand->strings) + 1,
		.reply = reply,
	};
	errand->link = link;
	errand->ticket = header->ticket;
	link->users++;
	tenants_submit(link->relay->worker->tenants, &errand->request);
}

static void on_readable(struct bufferevent *stream, void *arg)
{
	struct evbuffer *input = bufferevent_get_input(stream);
	struct link *link = arg;
	struct header header;

	while (evbuffer_copyout(input, &header, sizeof(header)) == sizeof(header) &&
	       evbuffer_get_length(input) - sizeof(header) >= header.len) {
		size_t len = sizeof(header) + header.len;
		const char *bytes = (char *)must(evbuffer_pullup(input, (ssize_t)len)) + sizeof(header);

		if (link->slot)
			redeem(header.ticket, (int)header.code, (struct text){bytes, header.len});
		else
			run_errand(link, &header, bytes);
		must_work(evbuffer_drain(input, len));
	}
}

static void on_end(struct bufferevent *stream, short what, void *link)
{
	(void)stream;
	(void)what;
	link_close(link);
}

static struct link *link_new(struct relay *relay, int fd, struct link **slot)
{
	struct link *link = must(malloc(sizeof(*link)));

	*link = (struct link){.relay = relay, .slot = slot, .users = 1};
	link->stream = must(bufferevent_socket_new(relay->worker->base, fd, BEV_OPT_CLOSE_ON_FREE));
	bufferevent_setcb(link->stream, on_readable, NULL, on_end, link);
	if (!slot)
		must(evbuffer_add_cb(bufferevent_get_output(link->stream), count_backlog, relay));
	must_work(bufferevent_enable(link->stream, EV_READ));
	LIST_INSERT_HEAD(&relay->links, link, entry);
	return link;
}

static int dial(int inbox)
{
	struct sockaddr_un address;
	socklen_t len = sizeof(address);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd >= 0 && (getsockname(inbox, &address, &len) || connect(fd, &address, len))) {
		close(fd);
		return -1;
	}
	return fd;
}

void relay_submit(struct relay *relay, unsigned index, struct request *request)
{
	struct link **slot = &relay->outgoing[index];

	if (!*slot) {
		int fd = dial(relay->worker->inboxes[index]);

		if (fd < 0) {
			request_fail(request, HTTP_SERVUNAVAIL, "cannot reach the worker that owns this tenant");
			return;
		}
		*slot = link_new(relay, fd, slot);
	}
	size_t name_len = strlen(request->name) + 1, query_len = strlen(request->query) + 1;
	struct ticket *ticket = must(malloc(sizeof(*ticket)));

	ticket->request = request;
	LIST_INSERT_HEAD(&(*slot)->tickets, ticket, entry);
	put(*slot, &(struct header){ticket, request->kind, name_len + query_len}, sizeof(struct header));
	put(*slot, request->name, name_len);
	put(*slot, request->query, query_len);
}

/* Messages are trusted, and a socket with no file has no permissions, so other users are turned away here. */
static void on_accept(struct evconnlistener *inbox, evutil_socket_t fd, struct sockaddr *from, int from_len,
                      void *relay)
{
	struct ucred peer;
	socklen_t len = sizeof(peer);

	(void)inbox;
	(void)from;
	(void)from_len;
	if (!getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &len) && peer.uid == geteuid())
		link_new(relay, fd, NULL);
	else
		close(fd);
}

int relay_inbox(void)
{
	struct sockaddr_un any = {.sun_family = AF_UNIX}; /* the kernel picks an abstract name */
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0 || bind(fd, &any, sizeof(any.sun_family)) || listen(fd, SOMAXCONN))
		err(1, "cannot open a socket between workers");
	return fd;
}

struct relay *relay_new(struct worker *worker)
{
	struct relay *relay = must(calloc(1, sizeof(*relay) + options.workers * sizeof(struct link *)));

	relay->worker = worker;
	relay->inbox = worker_listen(worker, worker->inboxes[worker->index], on_accept, relay);
	return relay;
}

void relay_free(struct relay *relay)
{
	for (struct link *link = LIST_FIRST(&relay->links), *next; link; link = next) {
		next = LIST_NEXT(link, entry);
		link_close(link);
	}
	evconnlistener_free(relay->inbox);
	free(relay);
}
