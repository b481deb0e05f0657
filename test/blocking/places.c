/* SPDX-License-Identifier: MIT */
/* Where a wait may step out and where it must not, and what it means for other tenants and for a time limit. */
#include "cases.h"

#include <link.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <xpfo/batch.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static sem_t sem;

static void nap(void)
{
	EXPECT(!poll(NULL, 0, 1));
}

/* How often fn steps out. The call may be abandoned. */
static unsigned long long steps_of(void (*fn)(void *arg), unsigned flags)
{
	struct xpfo_call_opts opts = {.size = sizeof(opts), .flags = flags | XPFO_CALL_CONTAIN_ALL};

	count_enters();

	int err = xpfo_call_with(alice, &opts, fn, NULL, NULL);

	EXPECT(!err || err == -EFAULT);
	return count_enters() - 1;
}

/* The wrapper returns straight to libxpfo from these two. */
static void end_in_a_sleep(void *unused)
{
	(void)unused;
	usleep(1000);
}

static void end_item_in_a_sleep(void *unused, int err)
{
	(void)unused;
	usleep(1000 + err);
}

LIBRARY_CASE(steps_out_of_a_tail_call)
{
	struct xpfo_batch *batch = NULL;

	EXPECT(steps_of(end_in_a_sleep, 0) == 1 && steps_of(end_in_a_sleep, XPFO_CALL_SHARED_STACK) == 1);
	EXPECT(!xpfo_batch_create(NULL, &batch) && !xpfo_batch_add(batch, alice, end_item_in_a_sleep, NULL));
	EXPECT(!xpfo_batch_run(batch) && count_enters() == 2);
	xpfo_batch_destroy(batch);
}

static void nap_in_handler(int sig)
{
	(void)sig;
	nap(); // NOLINT(bugprone-signal-handler,cert-sig30-c,cert-msc54-cpp)
}

static void raise_signal(void *unused)
{
	(void)unused;
	EXPECT(!raise(SIGHUP));
}

static void nap_with_argument(void *unused)
{
	(void)unused;
	nap();
}

static void crash_with_cleanup(void *unused)
{
	EXPECT(!xpfo_cleanup_push(nap_with_argument, unused));
	abort();
}

static int nap_in_callback(struct dl_phdr_info *info, size_t size, void *unused)
{
	nap_with_argument(unused);
	return info && size;
}

static void be_called_back(void *unused)
{
	EXPECT(dl_iterate_phdr(nap_in_callback, unused));
}

static void nap_with_a_stream(void *unused)
{
	flockfile(stdout);
	nap_with_argument(unused);
	funlockfile(stdout);
}

static atomic_bool slow_allocator;

/* The program's own allocator, in part. Stepping out needs memory, so it would be entered twice. */
__attribute__((noinline)) void *aligned_alloc(size_t alignment, size_t size)
{
	void *block = NULL;

	if (slow_allocator)
		nap();
	return posix_memalign(&block, alignment < sizeof(block) ? sizeof(block) : alignment, size) ? NULL : block;
}

static void allocate_slowly(void *unused)
{
	static void *(*volatile allocate)(size_t, size_t) = aligned_alloc;

	(void)unused;
	slow_allocator = true;
	free(allocate(64, 64));
	slow_allocator = false;
}

LIBRARY_CASE(stays_inside_for_the_runtime)
{
	for (int flags = 0; flags <= SA_ONSTACK; flags += SA_ONSTACK) {
		EXPECT(!sigaction(SIGHUP, &(struct sigaction){.sa_handler = nap_in_handler, .sa_flags = flags}, NULL));
		EXPECT(!steps_of(raise_signal, 0));
	}
	EXPECT(!steps_of(be_called_back, 0) && !steps_of(nap_with_a_stream, 0) && !steps_of(allocate_slowly, 0));
	EXPECT(steps_of(nap_with_argument, 0) == 1 && !steps_of(crash_with_cleanup, 0));
}

static void nap_on_a_fiber(void *unused)
{
	ucontext_t back, fiber;

	(void)unused;
	EXPECT(!getcontext(&fiber));
	fiber.uc_stack = (stack_t){.ss_sp = private_memory(65536), .ss_size = 65536};
	fiber.uc_link = &back;
	makecontext(&fiber, nap, 0);
	EXPECT(!swapcontext(&back, &fiber));
}

LIBRARY_CASE(keeps_its_own_stack_open)
{
	EXPECT(steps_of(nap_on_a_fiber, 0) == 1 && !steps_of(nap_on_a_fiber, XPFO_CALL_SHARED_STACK));
	EXPECT(!stats_of(alice).retired);
}

static void use_the_library(void *unused)
{
	(void)unused;
	for (int i = 0; i < 3000; i++) {
		void *block = xpfo_malloc(100000);

		EXPECT(block && !stats_of(alice).outside);
		xpfo_free(block);
	}
}

static void *call_alice(void *fn)
{
	EXPECT(!xpfo_call(alice, (void (*)(void *))fn, NULL, NULL));
	return NULL;
}

LIBRARY_CASE(leaves_the_locks_of_libxpfo_alone)
{
	pthread_t threads[4];

	for (int i = 0; i < 4; i++)
		threads[i] = start_thread(call_alice, (void *)use_the_library);
	for (int i = 0; i < 4; i++)
		join(threads[i]);
	EXPECT(count_enters() == 4);
}

static void await_outside(struct xpfo_tenant *tenant)
{
	while (!stats_of(tenant).outside)
		usleep(100);
}

static void *call_bob(void *fn)
{
	EXPECT(!xpfo_call(bob, (void (*)(void *))fn, NULL, NULL));
	return NULL;
}

/* One thread steps out of fn in alice, and a second has to follow it from bob. */
static void follow_into(void (*fn)(void *arg), void (*release)(void))
{
	pthread_t first = start_thread(call_alice, (void *)fn);

	await_outside(alice);

	pthread_t second = start_thread(call_bob, (void *)fn);

	await_outside(bob);
	release();
	join(first);
	join(second);
}

static void post_twice(void)
{
	EXPECT(!sem_post(&sem) && !sem_post(&sem));
}

static void await_post(void)
{
	EXPECT(!sem_wait(&sem));
}

static void wait_with_mutex(void *unused)
{
	(void)unused;
	EXPECT(!pthread_mutex_lock(&mutex));
	await_post();
	EXPECT(!pthread_mutex_unlock(&mutex));
}

static void wait_once(void *unused)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	(void)unused;
	EXPECT(!pthread_once(&once, await_post));
}

static pthread_spinlock_t spinlock;

static void wait_with_spinlock(void *unused)
{
	(void)unused;
	EXPECT(!pthread_spin_lock(&spinlock));
	await_post();
	EXPECT(!pthread_spin_unlock(&spinlock));
}

LIBRARY_CASE(holds_locks_across_waits)
{
	EXPECT(!sem_init(&sem, 0, 0) && !pthread_spin_init(&spinlock, 0));
	follow_into(wait_with_mutex, post_twice);
	follow_into(wait_once, post_twice);
	await_post();

	pthread_t first = start_thread(call_alice, (void *)wait_with_spinlock);

	await_outside(alice);

	pthread_t second = start_thread(call_bob, (void *)wait_with_spinlock);

	while (!stats_of(bob).threads)
		usleep(100);
	post_twice();
	join(first);
	join(second);
}

static pthread_once_t *late_once;
static pthread_t rival;

static void run_late_once(void *unused)
{
	(void)unused;
	EXPECT(!pthread_once(late_once, await_post));
}

static void *start_the_routine(void *unused)
{
	run_late_once(unused);
	return NULL;
}

/* The first write to the flag comes here, so a rival gets in after every look at it and before that write. */
static void let_a_rival_in(int sig)
{
	(void)sig;
	EXPECT(!mprotect(late_once, sizeof(*late_once), PROT_READ | PROT_WRITE));
	rival = start_thread(start_the_routine, NULL);
	while (*(atomic_int *)late_once <= 0)
		usleep(100);
}

static void *enter_for_late_once(void *unused)
{
	EXPECT(!xpfo_enter(alice));
	run_late_once(unused);
	xpfo_leave();
	return NULL;
}

LIBRARY_CASE(steps_out_after_losing_the_race_for_a_once)
{
	late_once = mmap(NULL, sizeof(*late_once), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	EXPECT(late_once != MAP_FAILED && !sem_init(&sem, 0, 0));
	EXPECT(!sigaction(SIGSEGV, &(struct sigaction){.sa_handler = let_a_rival_in}, NULL));

	pthread_t loser = start_thread(enter_for_late_once, NULL);

	await_outside(alice);
	post_twice();
	join(loser);
	join(rival);
}

static struct meeting {
	sem_t done;
	char data[8];
} *_Atomic meeting;

static void wait_on_own_stack(void *unused)
{
	struct meeting local = {0};

	(void)unused;
	EXPECT(!sem_init(&local.done, 0, 0));
	meeting = &local;
	EXPECT(!sem_wait(&local.done) && !strcmp(local.data, "hello"));
}

static void fill_the_others_stack(void *unused)
{
	(void)unused;
	EXPECT(read(ends[0], meeting->data, 5) == 5 && !sem_post(&meeting->done));
}

static void check_closed(void *unused)
{
	(void)unused;
	EXPECT(write(ends[0], meeting->data, 1) < 0 && errno == EFAULT);
}

static void await_post_inside(void *unused)
{
	(void)unused;
	await_post();
}

/* The first thread has the stack that opens with the tenant, so the second's does not. */
LIBRARY_CASE(shares_a_further_stack_within_its_tenant)
{
	void (*calls[])(void *arg) = {await_post_inside, wait_on_own_stack, fill_the_others_stack};
	pthread_t threads[3];

	connect_ends(SOCK_STREAM);
	EXPECT(!sem_init(&sem, 0, 0));
	for (unsigned i = 0; i < 3; i++) {
		threads[i] = start_thread(call_alice, (void *)calls[i]);
		while (stats_of(alice).outside <= i)
			usleep(100);
	}
	call_bob((void *)check_closed);
	say_hello();
	post_twice();
	for (int i = 0; i < 3; i++)
		join(threads[i]);
	call_alice((void *)check_closed);
}

static char *_Atomic borrowed;
static pthread_barrier_t barrier;
static pthread_t first_caller;

enum lender {
	ONLY_READS,
	POSTS,
	SIGNALS,
	AWAITS_POST,
	AWAITS_SIGNAL,
	AWAITS_WORD,
	MEETS,
	JOINS,
	LENDERS,
};

static enum lender lender;

static struct job {
	sem_t sem;
	pthread_cond_t cond;
	atomic_uint done;
} *job;

static void lend_a_local(void *unused)
{
	char local[8] = "";

	(void)unused;
	borrowed = local;
	job = private_memory(sizeof(*job));
	EXPECT(!sem_init(&job->sem, 0, 0) && !pthread_cond_init(&job->cond, NULL));
	EXPECT(lender != POSTS || !sem_post(&job->sem));
	EXPECT(lender != SIGNALS || !pthread_cond_signal(&job->cond));
	EXPECT(lender > SIGNALS || read(ends[1], &(char){0}, 1) == 1);
	EXPECT(lender != AWAITS_POST || !sem_wait(&job->sem));
	EXPECT(lender != JOINS || !pthread_join(first_caller, NULL));
	EXPECT(!pthread_mutex_lock(&mutex));
	while (lender == AWAITS_SIGNAL && !job->done)
		EXPECT(!pthread_cond_wait(&job->cond, &mutex));
	EXPECT(!pthread_mutex_unlock(&mutex));
	while (lender == AWAITS_WORD && !job->done)
		syscall(SYS_futex, &job->done, FUTEX_WAIT_PRIVATE, 0, NULL);
	if (lender == MEETS)
		pthread_barrier_wait(&barrier);
	EXPECT(!strcmp(local, "hello"));
}

/* Only the first of these calls has a wrapper that knows its buffer. */
static void fill_by_system_call(void *unused)
{
	(void)unused;
	EXPECT((lender == ONLY_READS ? read(ends[0], borrowed, 5) : syscall(SYS_read, ends[0], borrowed, 5)) == 5);
}

static void release_the_lender(void *unused)
{
	(void)unused;
	EXPECT(write(ends[0], "!", 1) == 1 && !pthread_mutex_lock(&mutex));
	job->done = true;
	EXPECT(!pthread_cond_broadcast(&job->cond) && !pthread_mutex_unlock(&mutex));
	EXPECT(syscall(SYS_futex, &job->done, FUTEX_WAKE_PRIVATE, 1) >= 0 && !sem_post(&job->sem) && !sem_post(&sem));
	if (lender == MEETS)
		pthread_barrier_wait(&barrier);
}

LIBRARY_CASE(lets_the_kernel_fill_the_local_of_a_waiting_thread)
{
	EXPECT(!pthread_barrier_init(&barrier, NULL, 2));
	for (lender = 0; lender < LENDERS; lender++) {
		connect_ends(SOCK_STREAM);
		EXPECT(!sem_init(&sem, 0, 0));
		first_caller = start_thread(call_alice, (void *)await_post_inside);
		await_outside(alice);

		pthread_t second = start_thread(call_alice, (void *)lend_a_local);

		while (stats_of(alice).outside < 2 || stats_of(alice).threads)
			usleep(100);
		say_hello();
		call_alice((void *)fill_by_system_call);
		call_alice((void *)release_the_lender);
		join(second);
		if (lender != JOINS)
			join(first_caller);
	}
}

static void unlock_if_held(void *lock)
{
	pthread_mutex_unlock(lock);
}

static void contend_for_good(void *lock)
{
	EXPECT(!xpfo_cleanup_push(unlock_if_held, lock));
	for (;;) {
		EXPECT(!pthread_mutex_lock(lock));
		usleep(1);
		EXPECT(!pthread_mutex_unlock(lock));
	}
}

static void recurse(void *lock) // NOLINT(misc-no-recursion)
{
	volatile char pad[200];

	pad[0] = 1;
	EXPECT(!pthread_mutex_lock(lock));
	usleep(1);
	if (!pthread_mutex_unlock(lock))
		recurse(lock);
	pad[1] = pad[0];
}

static void overflow(void *lock)
{
	EXPECT(!xpfo_cleanup_push(unlock_if_held, lock));
	recurse(lock);
}

static void *be_cut_short(void *lock)
{
	for (int i = 0; i < 6; i++) {
		struct xpfo_call_opts opts = {.size = sizeof(opts), .cpu_ns = i % 2 ? MS : 0};
		struct xpfo_tenant_opts small = {.size = sizeof(small), .stack_bytes = 32768};
		struct xpfo_tenant *tenant = NULL;
		struct xpfo_fault fault;

		EXPECT(!xpfo_tenant_create(pool, &small, &tenant));
		EXPECT(xpfo_call_with(tenant, &opts, i % 2 ? contend_for_good : overflow, lock, &fault) == -EFAULT);
		EXPECT(fault.kind == (i % 2 ? XPFO_FAULT_TIMEOUT : XPFO_FAULT_STACK) && !xpfo_tenant_destroy(tenant));
	}
	return NULL;
}

/* A call that is to be abandoned as the wrapper returns must still be able to wait for a holder that is outside. */
LIBRARY_CASE(is_cut_short_only_between_wrappers)
{
	static pthread_mutex_t checked = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
	pthread_t threads[3];

	for (int i = 0; i < 3; i++)
		threads[i] = start_thread(be_cut_short, &checked);
	for (int i = 0; i < 3; i++)
		join(threads[i]);
	EXPECT(!pthread_mutex_trylock(&checked));
}

static void nap_at_the_cap(void *unused)
{
	for (size_t size = 4096; size; size -= 16)
		while (xpfo_malloc(size))
			;
	nap_with_argument(unused);
}

LIBRARY_CASE(steps_out_of_a_full_tenant)
{
	struct xpfo_tenant_opts small = {.size = sizeof(small), .max_bytes = 1 << 20};

	EXPECT(!xpfo_tenant_create(pool, &small, &alice) && steps_of(nap_at_the_cap, 0) == 1);
}

#define SECRET_LEN ((size_t)1 << 20)

static char secret_byte(size_t at)
{
	return (char)('A' + at % 16 * 7 % 26);
}

static void write_secret(void *unused)
{
	char *secret = private_memory(SECRET_LEN);

	(void)unused;
	for (size_t at = 0; at < SECRET_LEN; at++)
		secret[at] = secret_byte(at);
	EXPECT(write(ends[0], secret, SECRET_LEN) > 0);
}

static bool is_in_host_memory(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];
	size_t matched = 0;

	EXPECT(maps);
	while (matched < 16 && fgets(line, sizeof(line), maps)) {
		char *rest, *at = (char *)strtoul(line, &rest, 16), *end = (char *)strtoul(rest + 1, &rest, 16);

		for (bool ours = !strncmp(rest, " rw-p", 5); ours && matched < 16 && at < end; at++)
			matched = *at == secret_byte(matched) ? matched + 1 : *at == 'A';
	}
	fclose(maps);
	return matched == 16;
}

LIBRARY_CASE(keeps_data_in_the_tenant)
{
	static char copy[64];

	connect_ends(SOCK_STREAM);

	pthread_t writer = start_thread(call_alice, (void *)write_secret);

	await_outside(alice);
	EXPECT(!is_in_host_memory());
	EXPECT(read(ends[1], copy, sizeof(copy)) > 0 && is_in_host_memory() && !close(ends[1]));
	join(writer);
}

struct abandoned {
	pthread_mutex_t held, free;
	pthread_cond_t never;
};

static struct abandoned *abandoned;

static void take_the_lock(void *unused)
{
	(void)unused;
	pthread_mutex_lock(&abandoned->held);
}

static void make_and_take_the_lock(void *unused)
{
	abandoned = private_memory(sizeof(*abandoned));
	take_the_lock(unused);
}

static void await_the_condition(void *unused)
{
	(void)unused;
	for (pthread_mutex_lock(&abandoned->free); abandoned;)
		pthread_cond_wait(&abandoned->never, &abandoned->free);
}

static void *expect_to_be_abandoned(void *wait)
{
	struct xpfo_fault fault;

	EXPECT(xpfo_call(alice, (void (*)(void *))wait, NULL, &fault) == -EFAULT && fault.kind == XPFO_FAULT_MISUSE);
	return NULL;
}

LIBRARY_CASE(ends_the_waits_in_a_tenant_that_has_faulted)
{
	EXPECT(!xpfo_call(alice, make_and_take_the_lock, NULL, NULL));

	pthread_t waiters[] = {start_thread(expect_to_be_abandoned, (void *)take_the_lock),
	                       start_thread(expect_to_be_abandoned, (void *)await_the_condition)};

	while (stats_of(alice).outside < 2)
		usleep(1000);
	EXPECT(xpfo_call(alice, xpfo_free, &waiters, NULL) == -EFAULT);
	join(waiters[0]);
	join(waiters[1]);
	EXPECT(!xpfo_tenant_destroy(alice));
}
