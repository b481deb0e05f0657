/* SPDX-License-Identifier: MIT */
/* Requests that wait for a backend, and calls that need not wait, each in no tenant and inside one. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <xpfo/fault.h>

#define THREADS 32
#define BACKEND_US 5000
#define ROUNDS 5
#define ROUND_US 500000
#define MESSAGE 64
#define BURST 256

#define CHECK(condition) check(condition, #condition)

static void check(bool holds, const char *text)
{
	if (holds)
		return;
	fprintf(stderr, "expected %s (%m)\n", text);
	exit(1);
}

static double now_ns(void)
{
	struct timespec now;

	CHECK(!clock_gettime(CLOCK_MONOTONIC, &now));
	return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static int by_value(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double values[ROUNDS])
{
	qsort(values, ROUNDS, sizeof(*values), by_value);
	return values[ROUNDS / 2];
}

/* In no tenant if that is NULL. */
static void run_in(struct xpfo_tenant *tenant, void (*fn)(void *arg), void *arg)
{
	if (tenant)
		CHECK(!xpfo_call(tenant, fn, arg, NULL));
	else
		fn(arg);
}

static struct client {
	pthread_t thread;
	struct xpfo_tenant *tenant;
	int ends[2];
} clients[THREADS];

static atomic_bool isolated, stopping;
static atomic_long requests;

static void *serve(void *arg)
{
	int fd = ((struct client *)arg)->ends[1];
	char message[MESSAGE];

	while (read(fd, message, MESSAGE) == MESSAGE)
		CHECK(!usleep(BACKEND_US) && write(fd, message, MESSAGE) == MESSAGE);
	return NULL;
}

static void request(void *arg)
{
	int fd = ((struct client *)arg)->ends[0];
	char *message = xpfo_current() ? xpfo_calloc(1, MESSAGE) : calloc(1, MESSAGE);

	CHECK(message && write(fd, message, MESSAGE) == MESSAGE && read(fd, message, MESSAGE) == MESSAGE);
	(xpfo_current() ? xpfo_free : free)(message);
}

static void *keep_requesting(void *arg)
{
	struct client *client = arg;

	for (; !stopping; requests++)
		run_in(isolated ? client->tenant : NULL, request, client);
	return NULL;
}

static double requests_per_second(bool in_tenants)
{
	isolated = in_tenants;
	stopping = false;
	for (struct client *client = clients; client < clients + THREADS; client++)
		CHECK(!pthread_create(&client->thread, NULL, keep_requesting, client));
	CHECK(!usleep(ROUND_US / 10));

	long before = requests;
	double start = now_ns();

	CHECK(!usleep(ROUND_US));

	double rate = (double)(requests - before) * 1e9 / (now_ns() - start);

	stopping = true;
	for (struct client *client = clients; client < clients + THREADS; client++)
		CHECK(!pthread_join(client->thread, NULL));
	return rate;
}

/* The backend is another process, with a thread for each connection. */
static pid_t start_backend(void)
{
	for (struct client *client = clients; client < clients + THREADS; client++)
		CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, client->ends));

	pid_t backend = fork();

	CHECK(backend >= 0);
	if (backend)
		return backend;
	for (struct client *client = clients; client < clients + THREADS; client++)
		CHECK(!close(client->ends[0]) && !pthread_create(&client->thread, NULL, serve, client));
	pthread_exit(NULL);
}

static void compare_requests(void)
{
	double rates[2][ROUNDS];

	for (int round = 0; round < 2 * ROUNDS; round++)
		rates[round % 2][round / 2] = requests_per_second(round % 2);
	printf("%-22s %8.0f %8.0f  %.3fx\n", "requests a second", median(rates[0]), median(rates[1]),
	       median(rates[1]) / median(rates[0]));
}

struct quick {
	const char *name;
	int ends[2]; /* -1 for the mutex */
	double ns;
};

static void time_bursts(void *arg)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	struct quick *quick = arg;
	char data[BURST * MESSAGE] = "";
	int bursts = 200;

	quick->ns = 0;
	for (int burst = 0; burst < bursts; burst++) {
		CHECK(quick->ends[1] < 0 || write(quick->ends[1], data, sizeof(data)) == sizeof(data));

		double start = now_ns();

		for (int i = 0; i < BURST; i++)
			CHECK(quick->ends[0] < 0 ? !pthread_mutex_lock(&mutex) && !pthread_mutex_unlock(&mutex)
			                         : read(quick->ends[0], data, MESSAGE) == MESSAGE);
		quick->ns += (now_ns() - start) / BURST / bursts;
	}
}

static void compare_quick_calls(void)
{
	struct quick calls[] = {{.name = "ns to read a socket"},
	                        {.name = "ns to read a pipe"},
	                        {.name = "ns to read a file"},
	                        {.name = "ns to lock and unlock", .ends = {-1, -1}}};
	char path[] = "/tmp/xpfo-bench-XXXXXX";

	CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, calls[0].ends) && !pipe(calls[1].ends));
	CHECK((calls[2].ends[1] = mkstemp(path)) >= 0 && (calls[2].ends[0] = open(path, O_RDONLY)) >= 0 &&
	      !unlink(path));
	for (struct quick *quick = calls; quick < calls + sizeof(calls) / sizeof(*calls); quick++) {
		double ns[2][ROUNDS];

		for (int round = 0; round < 2 * ROUNDS; round++) {
			run_in(round % 2 ? clients->tenant : NULL, time_bursts, quick);
			ns[round % 2][round / 2] = quick->ns;
		}
		printf("%-22s %8.1f %8.1f\n", quick->name, median(ns[0]), median(ns[1]));
	}
}

int main(void)
{
	pid_t backend = start_backend();
	struct xpfo_pool *pool = NULL;
	int status = -1;

	CHECK(!xpfo_pool_create(NULL, &pool));
	for (struct client *client = clients; client < clients + THREADS; client++)
		CHECK(!xpfo_tenant_create(pool, NULL, &client->tenant));
	printf("%-22s %8s %8s\n", "", "outside", "inside");
	compare_requests();
	compare_quick_calls();
	for (struct client *client = clients; client < clients + THREADS; client++)
		CHECK(!close(client->ends[0]));
	CHECK(waitpid(backend, &status, 0) == backend && !status && !xpfo_pool_destroy(pool));
	return 0;
}
