/* SPDX-License-Identifier: MIT */
/* One worker's life: pin it, run its event loop, and wind it down. */
#include <sched.h>
#include <stdint.h>
#include <unistd.h>

#include "server.h"

/* A process that stays on one CPU has no other CPU's TLB to flush when a tenant closes. */
static void pin(unsigned index)
{
	cpu_set_t cpus;
	int cpu = -1;

	if (sched_getaffinity(0, sizeof(cpus), &cpus))
		err(1, "cannot list the CPUs");
	for (int skip = (int)index % CPU_COUNT(&cpus); skip >= 0;)
		if (cpu++, CPU_ISSET(cpu, &cpus))
			skip--;
	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus))
		err(1, "cannot pin a worker to CPU %d", cpu);
}

static void resume_accepting(evutil_socket_t fd, short what, void *listener)
{
	(void)fd;
	(void)what;
	must_work(evconnlistener_enable(listener));
}

/* Out of descriptors, the socket stays readable, and the loop would spin. */
static void on_accept_error(struct evconnlistener *listener, void *arg)
{
	static const struct timeval rest = {.tv_usec = 250000};

	(void)arg;
	warn("cannot accept a connection");
	must_work(evconnlistener_disable(listener));
	must_work(
		event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting, listener, &rest));
}

struct evconnlistener *worker_listen(struct worker *worker, int fd, evconnlistener_cb on_accept, void *arg)
{
	struct evconnlistener *listener = must(evconnlistener_new(worker->base, on_accept, arg, 0, 0, fd));

	evconnlistener_set_error_cb(listener, on_accept_error);
	return listener;
}

unsigned worker_for(const char *name)
{
	uint32_t hash = 2166136261U; /* FNV-1a */

	for (; *name; name++)
		hash = (hash ^ (unsigned char)*name) * 16777619U;
	return hash % options.workers;
}

void worker_submit(struct worker *worker, unsigned index, struct request *request)
{
	if (index == worker->index)
		tenants_submit(worker->tenants, request);
	else
		relay_submit(worker->relay, index, request);
}

/* The worker serves on, because the others may still have requests for its tenants. */
void worker_drained(struct worker *worker)
{
	if (worker->busy_fd >= 0)
		close(worker->busy_fd);
	worker->busy_fd = -1;
}

static void on_all_done(evutil_socket_t fd, short what, void *base)
{
	(void)fd;
	(void)what;
	must_work(event_base_loopbreak(base));
}

static void on_stop(evutil_socket_t fd, short what, void *arg)
{
	struct timeval grace = timeval_of(options.grace_ms);
	struct worker *worker = arg;

	(void)fd;
	(void)what;
	must_work(event_base_once(worker->base, worker->all_done_fd, EV_READ, on_all_done, worker->base, &grace));
	http_drain(worker->http);
}

/* Each request turns reading and writing on and off, and a list of changes folds those into fewer system calls. */
static struct event_base *new_base(void)
{
	struct event_config *config = must(event_config_new());

	must_work(event_config_set_flag(config, EVENT_BASE_FLAG_EPOLL_USE_CHANGELIST));
	struct event_base *base = must(event_base_new_with_config(config));
	event_config_free(config);
	return base;
}

void worker_run(struct worker *worker)
{
	pin(worker->index);
	worker->base = new_base();
	worker->tenants = tenants_new(worker);
	worker->relay = relay_new(worker);
	worker->http = http_new(worker);
	must_work(event_base_once(worker->base, worker->stop_fd, EV_READ, on_stop, worker, NULL));

	must_work(event_base_dispatch(worker->base));

	/* In this order, each part answers what it still holds to one that is still there. */
	tenants_free(worker->tenants);
	relay_free(worker->relay);
	http_free(worker->http);
	event_base_free(worker->base);
}
