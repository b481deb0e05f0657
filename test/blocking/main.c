/* SPDX-License-Identifier: MIT */
/* The runner, and what the cases share: blocking-cases {call | shared | enter | host} [CASE] */
#include "cases.h"

#include <dlfcn.h>
#include <sys/wait.h>
#include <xpfo/hooks.h>

struct xpfo_pool *pool;
struct xpfo_tenant *alice, *bob;
bool diverted;
int ends[2];

static struct test_case *cases, **last = &cases;
static const char *place, *running;
static pthread_t sleeper, actor;
static atomic_bool armed;
static atomic_int handled;
static struct timespec timed_from;

void add_case(struct test_case *test)
{
	*last = test;
	last = &test->next;
}

void expect(bool holds, const char *text, const char *file, int line)
{
	if (holds)
		return;
	fprintf(stderr, "%s:%d: expected %s (%m; %s)\n", file, line, text, xpfo_last_error());
	_exit(1);
}

void show(long value, const char *text)
{
	printf("%s: %s = %ld, %s\n", running, text, value, strerrorname_np(errno));
}

struct xpfo_tenant *make_tenant(void)
{
	struct xpfo_tenant *tenant = NULL;

	EXPECT(!xpfo_tenant_create(pool, NULL, &tenant));
	return tenant;
}

struct xpfo_tenant_stats stats_of(struct xpfo_tenant *tenant)
{
	struct xpfo_tenant_stats stats = {.size = sizeof(stats)};

	EXPECT(!xpfo_tenant_get_stats(tenant, &stats));
	return stats;
}

unsigned long long count_enters(void)
{
	static unsigned long long counted;
	unsigned long long before = counted;

	counted = stats_of(alice).enters;
	return counted - before;
}

void *private_memory(size_t size)
{
	void *memory = xpfo_current() ? xpfo_calloc(1, size) : calloc(1, size);

	EXPECT(memory);
	return memory;
}

void in_alice(void (*act)(void *arg), void *arg)
{
	if (strcmp(place, "host") != 0)
		EXPECT(!xpfo_call(alice, act, arg, NULL));
	else
		act(arg);
}

pthread_t start_thread(void *(*run)(void *arg), void *arg)
{
	pthread_t thread;

	/* With xpfo-malloc, it would start inside the tenant. */
	xpfo_host_scope_begin();
	EXPECT(!pthread_create(&thread, NULL, run, arg));
	xpfo_host_scope_end();
	return thread;
}

void join(pthread_t thread)
{
	EXPECT(!pthread_join(thread, NULL));
}

const struct timespec *in_ms(clockid_t clock, long ms)
{
	static _Thread_local struct timespec time;

	EXPECT(!clock_gettime(clock, &time));
	time.tv_nsec += ms * MS;
	time.tv_sec += time.tv_nsec / (1000 * MS);
	time.tv_nsec %= 1000 * MS;
	return &time;
}

/* The case's thread is the process's first. */
static bool is_asleep(void)
{
	char status[256] = "";
	int fd = open("/proc/self/stat", O_RDONLY);

	EXPECT(fd >= 0 && read(fd, status, sizeof(status) - 1) > 0 && !close(fd));
	return strstr(status, ") S ");
}

void await_sleep(void)
{
	while (!armed || (diverted && stats_of(alice).threads) || !is_asleep())
		usleep(100);
}

static void do_nothing(void *unused)
{
	(void)unused;
}

static void *act_when_asleep(void *act)
{
	await_sleep();
	EXPECT(!diverted || !xpfo_call(bob, do_nothing, NULL, NULL));
	await_sleep();
	((void (*)(void))act)();
	return NULL;
}

void when_asleep(void (*act)(void))
{
	armed = false;
	actor = start_thread(act_when_asleep, (void *)act);
	armed = true;
}

void finish_acting(void)
{
	join(actor);
}

void start_timing(void)
{
	timed_from = *in_ms(CLOCK_MONOTONIC, 0);
	count_enters();
}

void finish_timing(void)
{
	const struct timespec *now = in_ms(CLOCK_MONOTONIC, 0);
	long ns = (now->tv_sec - timed_from.tv_sec) * 1000 * MS + now->tv_nsec - timed_from.tv_nsec;

	/* The kernel counts a socket's timeout in ticks. A thread that is held up may find its deadline past. */
	EXPECT(!diverted || (ns >= 5 * MS && (count_enters() || ns >= 10 * MS)));
}

static void count_signal(int sig)
{
	(void)sig;
	handled++;
}

static void send_signal(int sig)
{
	int before = handled;

	EXPECT(!pthread_kill(sleeper, sig));
	while (handled == before)
		usleep(100);
}

void interrupt(void)
{
	send_signal(SIGUSR1);
}

void interrupt_with_restart(void)
{
	send_signal(SIGUSR2);
}

void connect_ends(int type)
{
	EXPECT(!socketpair(AF_UNIX, type, 0, ends));
}

void say_hello(void)
{
	EXPECT(write(ends[1], "hello", 5) == 5);
}

static void run_inside(void *test)
{
	((struct test_case *)test)->run();
}

static void run_here(struct test_case *test)
{
	struct xpfo_call_opts opts = {.size = sizeof(opts),
	                              .flags = strcmp(place, "shared") ? 0 : XPFO_CALL_SHARED_STACK};
	struct xpfo_pool_opts pool_opts = {.size = sizeof(pool_opts)};
	const char *isolation = getenv("XPFO_TEST_ISOLATION");

	if (isolation && !strcmp(isolation, "threads"))
		pool_opts.isolation = XPFO_ISOLATE_THREADS;
	alarm(60);
	sleeper = pthread_self();
	EXPECT(!sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal}, NULL));
	EXPECT(signal(SIGUSR2, count_signal) != SIG_ERR && signal(SIGPIPE, SIG_IGN) != SIG_ERR);
	EXPECT(!xpfo_pool_create(&pool_opts, &pool));
	alice = make_tenant();
	bob = make_tenant();
	if (test->needs_library || !strcmp(place, "host")) {
		test->run();
	} else if (!strcmp(place, "enter")) {
		EXPECT(!xpfo_enter(alice));
		test->run();
		xpfo_leave();
	} else {
		EXPECT(!xpfo_call_with(alice, &opts, run_inside, test, NULL));
	}
	EXPECT(!xpfo_pool_destroy(pool) && !fflush(stdout));
}

int main(int argc, char **argv)
{
	bool failed = false;

	EXPECT(argc > 1);
	place = argv[1];
	diverted = dlsym(RTLD_DEFAULT, "xpfo_blocking_present") && strcmp(place, "host") != 0;
	EXPECT(diverted || !getenv("LD_PRELOAD") || !strcmp(place, "host"));
	for (struct test_case *test = cases; test; test = test->next) {
		if ((argc > 2 && !strstr(test->name, argv[2])) ||
		    (test->needs_library && (!diverted || strcmp(place, "call") != 0)))
			continue;

		int status = -1;
		pid_t child = fork();

		running = test->name;
		if (!child) {
			run_here(test);
			_exit(0);
		}
		EXPECT(waitpid(child, &status, 0) == child);
		if (status)
			fprintf(stderr, "FAILED %s in %s, with status %#x\n", test->name, place, status);
		failed |= status != 0;
	}
	return failed;
}
