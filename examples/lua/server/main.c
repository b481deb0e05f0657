/* SPDX-License-Identifier: MIT */
/* Opens the port, starts the workers, replaces any that crash, and stops them on SIGINT or SIGTERM. */
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "server.h"

/* A worker as its supervisor sees it. */
struct child {
	struct worker worker;
	pid_t pid;
	pthread_t thread;
};

/* Closing pipes works alike for threads and processes, and also when the supervisor is killed. */
static int stop_pipe[2], busy_pipe[2];
static struct child *children;
static int *inboxes;

static int open_port(void)
{
	struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM}, *address;
	char port[NI_MAXSERV];
	int on = 1;

	snprintf(port, sizeof(port), "%u", options.port);
	if (getaddrinfo(options.bind, port, &hints, &address))
		errx(2, "--bind takes a numeric address, not '%s'", options.bind);
	int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) ||
	    bind(fd, address->ai_addr, address->ai_addrlen) || listen(fd, SOMAXCONN) ||
	    getsockname(fd, address->ai_addr, &address->ai_addrlen) ||
	    getnameinfo(address->ai_addr, address->ai_addrlen, NULL, 0, port, sizeof(port), NI_NUMERICSERV))
		err(1, "cannot listen on %s port %s", options.bind, port);
	printf(address->ai_family == AF_INET6 ? "listening on http://[%s]:%s/\n" : "listening on http://%s:%s/\n",
	       options.bind, port);
	freeaddrinfo(address);
	return fd;
}

static struct xpfo_pool *create_pool(void)
{
	struct xpfo_pool_opts opts = {.size = sizeof(opts), .max_bytes = (size_t)options.pool_cap_mib << 20};
	struct xpfo_pool *pool;

	if (options.protect == PROTECT_NONE)
		return NULL;
	if (options.protect == PROTECT_PLAIN)
		opts.disabled_features = 1 << XPFO_FEATURE_HUGE_PAGES;
	else if (options.threads)
		opts.isolation = XPFO_ISOLATE_THREADS;
	int error = xpfo_pool_create(&opts, &pool);
	if (error)
		errx(1, "%s%s", xpfo_last_error(), error == -EOPNOTSUPP ? "; use --workers instead of --threads" : "");
	return pool;
}

static void destroy_pool(struct xpfo_pool *pool)
{
	if (xpfo_pool_destroy(pool))
		errx(1, "%s", xpfo_last_error());
}

static void *run_thread(void *worker)
{
	worker_run(worker);
	return NULL;
}

static void start(struct child *child)
{
	struct worker *worker = &child->worker;

	if (options.threads) {
		must_work(worker->busy_fd = dup(busy_pipe[1]));
		errno = pthread_create(&child->thread, NULL, run_thread, worker);
		if (errno)
			err(1, "cannot start a thread");
		return;
	}
	child->pid = fork();
	if (child->pid < 0)
		err(1, "cannot start a worker");
	if (child->pid > 0)
		return;
	close(stop_pipe[1]);
	worker->busy_fd = busy_pipe[1];
	worker->pool = create_pool(); /* after the fork, which no pool survives */
	worker_run(worker);
	destroy_pool(worker->pool);
	exit(0);
}

/* Replaces the workers that crashed. Returns false if one gave up, as its successor would too. */
static bool replace_dead(void)
{
	for (unsigned i = 0; i < options.workers; i++) {
		int status;

		if (!children[i].pid || waitpid(children[i].pid, &status, WNOHANG) <= 0)
			continue;
		children[i].pid = 0;
		if (!WIFSIGNALED(status))
			return false;
		warnx("worker %u died (%s); starting another", i, strsignal(WTERMSIG(status)));
		usleep(100000); /* it may crash again at once */
		start(&children[i]);
	}
	return true;
}

static bool stop_all(void)
{
	bool clean = true;

	close(stop_pipe[1]);
	close(busy_pipe[1]);
	for (unsigned i = 0; i < options.workers; i++) {
		int status;

		if (options.threads)
			clean &= !pthread_join(children[i].thread, NULL);
		else if (children[i].pid)
			clean &= waitpid(children[i].pid, &status, 0) > 0 && status == 0;
	}
	return clean;
}

int main(int argc, char **argv)
{
	struct rlimit files;
	sigset_t signals;

	options_parse(argc, argv);
	log_start();
	must_work(getrlimit(RLIMIT_NOFILE, &files));
	files.rlim_cur = files.rlim_max;
	must_work(setrlimit(RLIMIT_NOFILE, &files));

	/* Workers inherit the mask, so a Ctrl-C that reaches them all is acted on here alone. */
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGCHLD);
	if (sigprocmask(SIG_BLOCK, &signals, NULL) || signal(SIGPIPE, SIG_IGN) == SIG_ERR ||
	    signal(SIGCHLD, SIG_DFL) == SIG_ERR)
		err(1, "cannot set up signals");

	must_work(pipe2(stop_pipe, O_CLOEXEC));
	must_work(pipe2(busy_pipe, O_CLOEXEC));
	children = must(calloc(options.workers, sizeof(*children)));
	inboxes = must(calloc(options.workers, sizeof(*inboxes)));
	for (unsigned i = 0; i < options.workers; i++)
		inboxes[i] = relay_inbox();

	struct worker common = {.inboxes = inboxes, .stop_fd = stop_pipe[0], .all_done_fd = busy_pipe[0]};
	common.pool = options.threads ? create_pool() : NULL;
	common.listener = open_port();
	for (; common.index < options.workers; common.index++) {
		children[common.index].worker = common;
		start(&children[common.index]);
	}

	bool ok = true;
	for (int signo = SIGCHLD; ok && !sigwait(&signals, &signo) && signo == SIGCHLD;)
		ok = replace_dead();
	ok &= stop_all();
	destroy_pool(common.pool);
	return !ok;
}
