/* SPDX-License-Identifier: MIT */
/* The runner, and what the cases share: calls [POLICY | keys | emulated | CASE]... */
#include "cases.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <valgrind/valgrind.h>

extern __attribute__((weak)) void __asan_init(void), __tsan_init(void); // NOLINT(bugprone-reserved-identifier)

struct xpfo_pool_opts opts = {.size = sizeof(opts)};
unsigned under;
struct xpfo_pool *pool;
struct xpfo_tenant *alice, *bob;
struct xpfo_fault fault;

static struct test_case *cases, **last = &cases;

void add_case(struct test_case *test)
{
	*last = test;
	last = &test->next;
}

void expect(bool holds, const char *text, const char *file, int line)
{
	if (holds)
		return;
	fprintf(stderr, "%s:%d: expected %s\n  last error: %s\n  last fault: %s\n", file, line, text, xpfo_last_error(),
	        fault.message);
	_exit(1);
}

struct xpfo_tenant *make_tenant(unsigned flags, size_t stack_bytes)
{
	struct xpfo_tenant_opts wanted = {
		.size = sizeof(wanted), .name = "t", .flags = flags, .stack_bytes = stack_bytes};
	struct xpfo_tenant *tenant = NULL;

	EXPECT(!xpfo_tenant_create(pool, &wanted, &tenant));
	return tenant;
}

void rebuild(void)
{
	EXPECT(!xpfo_pool_destroy(pool) && !xpfo_pool_create(&opts, &pool));
	alice = make_tenant(0, 0);
	bob = make_tenant(0, 0);
}

struct xpfo_tenant_stats stats_of(struct xpfo_tenant *tenant)
{
	struct xpfo_tenant_stats stats = {.size = sizeof(stats)};

	EXPECT(!xpfo_tenant_get_stats(tenant, &stats));
	return stats;
}

int call(struct xpfo_tenant *tenant, unsigned flags, unsigned long long cpu_ns, void (*fn)(void *arg), void *arg)
{
	struct xpfo_call_opts how = {.size = sizeof(how), .flags = flags, .cpu_ns = cpu_ns};

	return xpfo_call_with(tenant, &how, fn, arg, &fault);
}

bool ends_with(enum xpfo_fault_kind kind, unsigned flags, unsigned long long cpu_ns, void (*fn)(void *arg), void *arg)
{
	struct xpfo_tenant *tenant = make_tenant(0, 256 * KIB);

	return call(tenant, flags, cpu_ns, fn, arg) == -EFAULT && fault.kind == kind && !xpfo_current() &&
	       stats_of(tenant).retired && !xpfo_tenant_destroy(tenant);
}

static int status_of(void (*fn)(void), bool quiet)
{
	int status = -1;
	pid_t child = fork();

	if (!child) {
		EXPECT(!quiet || dup2(open("/dev/null", O_WRONLY), STDERR_FILENO) >= 0);
		alarm(60);
		pool = NULL;
		rebuild();
		fn();
		EXPECT(!xpfo_pool_destroy(pool));
		_exit(0);
	}
	EXPECT(waitpid(child, &status, 0) == child);
	return status;
}

int fatal_signal_of(void (*fn)(void))
{
	int status = status_of(fn, true);

	return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

UNCHECKED bool can_read(const void *addr)
{
	int ends[2];

	EXPECT(!pipe(ends));
	VALGRIND_DISABLE_ERROR_REPORTING;

	bool readable = syscall(SYS_write, ends[1], addr, 1) == 1;

	VALGRIND_ENABLE_ERROR_REPORTING;
	close(ends[0]);
	close(ends[1]);
	return readable;
}

size_t pool_memory(void)
{
	size_t bytes = 0;

	for (int fd = 0; fd < 64; fd++) {
		char path[32], target[64] = "";
		struct stat status;

		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
		if (readlink(path, target, sizeof(target) - 1) > 0 && strstr(target, "memfd:xpfo") &&
		    !fstat(fd, &status))
			bytes += status.st_blocks * 512;
	}
	return bytes;
}

static NOINLINE char secret_byte(volatile int i)
{
	return (char)('A' + i * 7 % 26);
}

void write_secret(char *to)
{
	for (int i = 0; i < SECRET_LEN; i++)
		to[i] = secret_byte(i);
}

UNCHECKED bool is_secret(const char *at)
{
	for (int i = 0; i < SECRET_LEN; i++)
		if (at[i] != secret_byte(i))
			return false;
	return true;
}

UNCHECKED size_t copies_in_host_memory(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];
	size_t copies = 0;

	EXPECT(maps);
	while (fgets(line, sizeof(line), maps)) {
		char *rest, *start = (char *)strtoul(line, &rest, 16), *end = (char *)strtoul(rest + 1, &rest, 16);

		for (; !strncmp(rest, " rw-p", 5) && start + SECRET_LEN <= end; start++)
			copies += *start == 'A' && is_secret(start);
	}
	fclose(maps);
	return copies;
}

pthread_t start_thread(void *(*run)(void *arg), void *arg)
{
	pthread_t thread;

	EXPECT(!pthread_create(&thread, NULL, run, arg));
	return thread;
}

void await(atomic_int *counter, int value)
{
	while (*counter < value)
		usleep(200);
}

void do_nothing(void *unused)
{
	(void)unused;
}

static volatile bool forever = true;

UNCHECKED void recurse(void *unused) // NOLINT(misc-no-recursion)
{
	volatile char pad[200];

	pad[0] = 1;
	/* The whole array has to stay, as TSan cannot follow more than 65,536 frames. */
	__asm__ volatile("" : : "r"(pad));
	if (forever)
		recurse(unused);
	pad[1] = pad[0];
}

void spin(void *unused)
{
	(void)unused;
	while (forever)
		;
}

void note_frame(void *out)
{
	*(void **)out = __builtin_frame_address(0);
}

int main(int argc, char **argv)
{
	under = (__asan_init ? ASAN : 0) | (__tsan_init ? TSAN : 0) | (RUNNING_ON_VALGRIND ? VALGRIND : 0);
	unsigned passed = 0, failed = 0;
	const char *only = "";

	for (int i = 1; i < argc; i++) {
		if (!strcmp(argv[i], "keys"))
			opts.isolation = XPFO_ISOLATE_THREADS;
		else if (!strcmp(argv[i], "emulated"))
			under |= EMULATOR;
		else if (xpfo_policy_find(argv[i], &opts.policy))
			only = argv[i];
	}
	EXPECT(!setrlimit(RLIMIT_CORE, &(struct rlimit){0}));
	for (struct test_case *test = cases; test; test = test->next) {
		if (test->not_under & under || !strstr(test->name, only))
			continue;

		int status = status_of(test->run, false);

		if (status)
			fprintf(stderr, "FAILED %s, with status %#x\n", test->name, status);
		*(status ? &failed : &passed) += 1;
	}
	printf("%u passed, %u failed\n", passed, failed);
	return failed || !passed;
}
