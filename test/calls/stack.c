/* SPDX-License-Identifier: MIT */
/* The private stack: who can read it, what it costs, and what keeps working on it. */
#include "cases.h"

#include <execinfo.h>
#include <setjmp.h>
#include <spawn.h>

static UNCHECKED void leave_secret(void *unused)
{
	char line[512];

	(void)unused;
	write_secret(line + 64);
	__asm__ volatile("" : : "r"(line) : "memory");
}

static UNCHECKED void search_stack(void *found)
{
	char junk[4096];

	__asm__ volatile("" : "=m"(junk));
	for (size_t i = 0; i + SECRET_LEN < sizeof(junk); i++)
		*(int *)found += is_secret(junk + i);
}

CASE(next_tenant_finds_nothing_on_its_stack, VALGRIND | SANITIZERS)
{
	int found = 0;

	EXPECT(!call(alice, 0, 0, leave_secret, NULL) && !call(bob, 0, 0, search_stack, &found) && !found);
	EXPECT(!copies_in_host_memory());
	/* The search can succeed. */
	EXPECT(!call(alice, XPFO_CALL_SHARED_STACK, 0, leave_secret, NULL));
	EXPECT(!call(bob, XPFO_CALL_SHARED_STACK, 0, search_stack, &found) && found);
}

static UNCHECKED void load_registers(void)
{
	char secret[SECRET_LEN];

	write_secret(secret);
#ifdef __x86_64__
	__asm__ volatile("movups %0, %%xmm7; movups %0, %%xmm15" : : "m"(secret) : "xmm7", "xmm15");
#else
	__asm__ volatile("ldr q7, [%0]; ldr q31, [%0]" : : "r"(secret), "m"(secret) : "v7", "v31");
#endif
}

static void ignore(int sig)
{
	(void)sig;
}

/* A signal frame spills every register, as lazy binding does. */
static void spill(void *unused)
{
	(void)unused;
	raise(SIGUSR1);
}

static void hold_secret(void *then)
{
	load_registers();
	if (then)
		((void (*)(void *))then)(NULL);
}

static void spill_outside(void *unused)
{
	EXPECT(!xpfo_outside(spill, unused, 0));
}

static UNCHECKED void read_wild(void *null)
{
	(void)*(volatile char *)null; // NOLINT(clang-analyzer-core.NullDereference)
}

static void spill_on_altstack(void *unused)
{
	(void)unused;
	raise(SIGUSR2);
}

CASE(registers_reach_no_host_memory, VALGRIND | SANITIZERS)
{
	static char theirs[128 * KIB];
	void (*const endings[])(void *) = {NULL, spill, spill_outside, spill_on_altstack, read_wild, recurse, spin};
	stack_t now;

	EXPECT(signal(SIGUSR1, ignore) != SIG_ERR);
	EXPECT(!sigaction(SIGUSR2, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_ONSTACK}, NULL));
	EXPECT(!sigaltstack(&(stack_t){.ss_sp = theirs, .ss_size = sizeof(theirs)}, NULL));
	for (size_t i = 0; i < sizeof(endings) / sizeof(*endings); i++) {
		EXPECT(call(make_tenant(0, 64 * KIB), XPFO_CALL_CONTAIN_ALL, 30 * MS, hold_secret,
		            (void *)endings[i]) == (i < 4 ? 0 : -EFAULT));
		spill(NULL);
		EXPECT(!copies_in_host_memory());
	}
	EXPECT(!sigaltstack(NULL, &now) && now.ss_sp == theirs);
	/* The search can succeed. */
	hold_secret((void *)spill_on_altstack);
	EXPECT(copies_in_host_memory());
}

static void read_at(void *addr)
{
	(void)*(volatile char *)addr;
}

CASE(stack_is_the_tenants_and_closes_with_it, VALGRIND)
{
	void *frame = NULL;

	EXPECT(!call(alice, 0, 0, note_frame, (void *)&frame) && xpfo_owner(frame) == alice);
	EXPECT(!can_read(frame) && !can_read(xpfo_host_address(frame)));
	EXPECT(call(bob, 0, 0, read_at, frame) == -EFAULT && fault.kind == XPFO_FAULT_READ && fault.owner == alice);
	EXPECT(!xpfo_tenant_destroy(alice) && !xpfo_tenant_destroy(bob) && !pool_memory());
}

static void run_item(void *frame, int error)
{
	EXPECT(!error && !xpfo_outside(do_nothing, NULL, 0) && !xpfo_switch(xpfo_current()));
	note_frame(frame);
}

CASE(batch_items_run_on_it_unless_told_not_to, 0)
{
	for (unsigned flags = 0; flags <= XPFO_CALL_SHARED_STACK; flags += XPFO_CALL_SHARED_STACK) {
		struct xpfo_batch *batch = NULL;
		void *hers = NULL, *his = NULL;

		EXPECT(!xpfo_batch_create(&(struct xpfo_batch_opts){sizeof(struct xpfo_batch_opts), .flags = flags},
		                          &batch));
		EXPECT(!xpfo_batch_add(batch, alice, run_item, (void *)&hers) &&
		       !xpfo_batch_add(batch, bob, run_item, (void *)&his));
		EXPECT(!xpfo_batch_run(batch) && !xpfo_batch_destroy(batch) && hers && his);
		EXPECT(xpfo_owner(hers) == (flags ? NULL : alice) && xpfo_owner(his) == (flags ? NULL : bob));
	}
}

static UNCHECKED void use_stack(void *bytes)
{
	volatile char *block = __builtin_alloca((size_t)bytes);

	for (size_t at = (size_t)bytes; at >= KIB; at -= KIB)
		block[at - KIB] = 1;
}

CASE(its_size_is_what_was_set, VALGRIND)
{
	struct xpfo_tenant_opts bad = {.size = sizeof(bad), .stack_bytes = KIB};
	struct xpfo_tenant *large = make_tenant(0, 40 * MIB);

	EXPECT(!call(alice, 0, 0, use_stack, (void *)(8 * MIB - 64 * KIB)));
	EXPECT(call(alice, 0, 0, use_stack, (void *)(8 * MIB + 64 * KIB)) == -EFAULT && fault.kind == XPFO_FAULT_STACK);
	EXPECT(!call(large, 0, 0, use_stack, (void *)(39 * MIB)));
	EXPECT(xpfo_tenant_create(pool, &bad, &large) == -EINVAL);
}

CASE(touched_pages_are_counted_and_given_back, VALGRIND | EMULATOR)
{
	EXPECT(!call(alice, 0, 0, use_stack, (void *)(100 * KIB)));

	size_t held = pool_memory(), counted = stats_of(alice).cached_bytes;

	EXPECT(held <= 132 * KIB && (counted >= held || !pool_memory()) && !stats_of(alice).bytes);
	EXPECT(!xpfo_tenant_trim(alice) && !pool_memory() && !stats_of(alice).cached_bytes);
	EXPECT(!call(alice, 0, 0, use_stack, (void *)(50 * KIB)));
	while (pool_memory())
		usleep(10000);
	EXPECT(!call(make_tenant(XPFO_TENANT_WIPE, 0), 0, 0, use_stack, (void *)(50 * KIB)) && !pool_memory());
}

CASE(kept_stacks_stay_within_the_pools_cap, VALGRIND)
{
	void *pages = NULL;

	opts.max_bytes = MIB;
	rebuild();
	for (int i = 0; i < 40; i++)
		EXPECT(!call(make_tenant(0, 0), 0, 0, use_stack, (void *)(100 * KIB)) && pool_memory() <= MIB);
	EXPECT(!xpfo_pages_alloc(alice, MIB, &pages));
	EXPECT(!call(alice, 0, 0, use_stack, (void *)(100 * KIB)) && pool_memory() <= MIB);
}

static void open_more(void *first)
{
	void *pages = NULL, *host = NULL;
	size_t page = sysconf(_SC_PAGESIZE);

	EXPECT(!xpfo_pages_alloc(alice, 4 * page, &pages) &&
	       !xpfo_take(alice, (char *)pages + (size_t)first * page, page, &host));
	EXPECT(!xpfo_outside(do_nothing, NULL, 0) && xpfo_malloc(40 * MIB));
}

CASE(it_closes_whatever_shape_the_view_has, VALGRIND)
{
	for (size_t first = 0; first < 4; first++) {
		void *frame = NULL;

		rebuild();
		EXPECT(!call(alice, 0, 0, open_more, (void *)first) && !call(alice, 0, 0, note_frame, (void *)&frame));
		EXPECT(!can_read(frame) && !can_read((char *)frame + sysconf(_SC_PAGESIZE)));
	}
}

static void nest(void *outer)
{
	void *inner = NULL;

	note_frame(outer);
	EXPECT(!xpfo_call(alice, note_frame, (void *)&inner, NULL) && xpfo_owner(inner) == alice &&
	       inner < *(void **)outer);
	EXPECT(xpfo_call(bob, do_nothing, NULL, NULL) == -EALREADY);
	EXPECT(!xpfo_switch(alice) && xpfo_current() == alice);
	EXPECT(call(alice, 0, 0, recurse, NULL) == -EFAULT && fault.kind == XPFO_FAULT_STACK);
	EXPECT(xpfo_switch(alice) == -ECANCELED && xpfo_current() == alice);
}

CASE(calls_nest_on_one_stack, VALGRIND)
{
	void *frame = NULL;

	EXPECT(!xpfo_call(alice, nest, (void *)&frame, NULL));
}

static void leave(void *to)
{
	if (to)
		EXPECT(!xpfo_switch(to));
	else
		xpfo_leave();
}

CASE(leaving_is_misuse_that_names_the_way_out, 0)
{
	EXPECT(ends_with(XPFO_FAULT_MISUSE, 0, 0, leave, NULL) && strstr(fault.message, "xpfo_outside"));
	EXPECT(ends_with(XPFO_FAULT_MISUSE, 0, 0, leave, bob) && strstr(fault.message, "xpfo_outside"));
	EXPECT(!call(alice, XPFO_CALL_SHARED_STACK, 0, leave, NULL));
}

static atomic_int handled;

static void count_signal(int sig)
{
	volatile char local[2048] = {(char)sig};

	handled += local[0] == sig;
}

static void raise_both(void *unused)
{
	(void)unused;
	EXPECT(!raise(SIGUSR1) && !raise(SIGUSR2));
}

CASE(the_programs_handlers_run, 0)
{
	struct sigaction blocking = {.sa_handler = count_signal};

	sigfillset(&blocking.sa_mask);
	EXPECT(signal(SIGUSR1, count_signal) != SIG_ERR && !sigaction(SIGUSR2, &blocking, NULL));
	EXPECT(!call(alice, 0, 0, raise_both, NULL) && handled == 2);
}

static void make_children(void *unused)
{
	volatile int mine = 1;
	char *block = xpfo_malloc(1), *argv[] = {"sh", "-c", ":", NULL};
	int status = -1;
	pid_t child = fork();

	(void)unused;
	if (!child) {
		mine++;
		/* QEMU ignores the advice that keeps memory from a child. */
		_exit(mine != 2 || (!(under & EMULATOR) && (can_read(block) || xpfo_current())));
	}
	EXPECT(waitpid(child, &status, 0) == child && !status && mine == 1);
	/* Valgrind and QEMU make this a fork that runs no handlers. */
	if (under & (VALGRIND | EMULATOR))
		return;
	EXPECT(!posix_spawn(&child, "/bin/sh", NULL, NULL, argv, environ));
	EXPECT(waitpid(child, &status, 0) == child && !status && mine == 1);
}

static void fork_and_return(void *child)
{
	pid_t made = fork();

	*(pid_t *)child = made;
}

CASE(fork_and_spawn_work, TSAN)
{
	void *frame = NULL;
	int status = -1;
	pid_t child = 0;

	EXPECT(!call(alice, 0, 0, make_children, NULL) && !call(alice, 0, 100 * MS, make_children, NULL));
	EXPECT(!call(alice, 0, 0, note_frame, (void *)&frame) && !can_read(frame));
	EXPECT(!call(alice, 0, 1000 * MS, fork_and_return, &child));
	if (!child)
		_exit(0);
	EXPECT(waitpid(child, &status, 0) == child && !status);
}

static void fork_with_secret(void *unused)
{
	leave_secret(unused);
	make_children(unused);
}

CASE(fork_leaves_no_copy_in_the_parent, VALGRIND | SANITIZERS)
{
	EXPECT(!call(alice, 0, 0, fork_with_secret, NULL) && !copies_in_host_memory());
}

static UNCHECKED void leave_secret_deep(void *out)
{
	char room[32 * KIB];

	write_secret(room);
	__asm__ volatile("" : "=r"(*(char **)out) : "0"(room) : "memory");
}

static void fork_and_look(void *secret)
{
	int status = -1;
	pid_t child = fork();

	if (!child)
		_exit(is_secret(secret));
	EXPECT(waitpid(child, &status, 0) == child && !status && is_secret(secret));
}

CASE(a_child_gets_nothing_of_earlier_calls, VALGRIND | SANITIZERS)
{
	char *secret = NULL;

	EXPECT(!xpfo_tenant_set_hot(alice, true) && !call(alice, 0, 0, leave_secret_deep, (void *)&secret));
	EXPECT(!call(alice, 0, 0, fork_and_look, secret));
}

static atomic_int stop;

static void *keep_reading(void *local)
{
	EXPECT(!xpfo_enter(alice));
	while (!stop)
		EXPECT(*(volatile int *)local == 7);
	xpfo_leave();
	return NULL;
}

static void fork_beside_a_reader(void *unused)
{
	int local = 7;
	pthread_t reader = start_thread(keep_reading, &local);

	for (int i = 0; i < 10; i++)
		make_children(unused);
	stop = 1;
	EXPECT(!pthread_join(reader, NULL));
}

CASE(other_threads_can_read_the_stack_during_a_fork, VALGRIND | SANITIZERS | EMULATOR)
{
	EXPECT(!call(alice, 0, 0, fork_beside_a_reader, NULL));
}

static NOINLINE void jump_to(jmp_buf back)
{
	longjmp(back, 1);
}

static void jump_and_trace(void *depth)
{
	void *frames[64];
	jmp_buf back;

	if (!setjmp(back))
		jump_to(back);
	*(int *)depth = backtrace(frames, 64);
}

CASE(jumps_and_backtraces_work, 0)
{
	int here = 0, there = 0;

	jump_and_trace(&here);
	EXPECT(!call(alice, 0, 0, jump_and_trace, &there) && there > here + 1);
}

static void exit_thread(void *unused)
{
	pthread_exit(unused);
}

static void *call_and_exit(void *unused)
{
	EXPECT(xpfo_call(alice, exit_thread, unused, NULL) > 0);
	return NULL;
}

CASE(a_thread_that_exits_in_a_call_gives_its_stack_back, SANITIZERS)
{
	void *before = NULL, *after = NULL;

	EXPECT(!call(alice, 0, 0, note_frame, (void *)&before) &&
	       !pthread_join(start_thread(call_and_exit, NULL), NULL));
	EXPECT(!call(alice, 0, 0, note_frame, (void *)&after) && after == before);
}
