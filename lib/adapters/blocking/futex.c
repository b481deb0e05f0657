/* SPDX-License-Identifier: MIT */
/*
 * Futexes, as libstdc++ uses them for function-local statics, futures and atomic waits, and libc for pthread_once().
 * The thread that runs an initialiser may step out, so those that wait for it must do so too.
 */
#include <limits.h>
#include <linux/futex.h>
#include <stdarg.h>
#include <sys/syscall.h>

#include "adapters/blocking/handlers.h"
#include "adapters/blocking/parking.h"

/* glibc's pthread_once_t holds the first while its routine runs, plus the second for each fork so far. */
#define ONCE_RUNNING 1
#define ONCE_PER_FORK 4
#define ONCE_DONE 2

/* With this added, glibc takes the routine for one that a fork has cut short, and runs it without waiting. */
#define ONCE_CLAIMED (1U << 31)

static unsigned once_running = ONCE_RUNNING;

struct futex_wait {
	atomic_uint *word;
	int op; /* FUTEX_WAIT_BITSET, with flags */
	unsigned value, bits;
	struct deadline deadline;
	long result;
};

static void await_host_word(void *arg)
{
	struct futex_wait *job = arg;

	job->result = from_libc(LIBC(syscall)(SYS_futex, job->word, job->op, job->value,
	                                      job->deadline.is_set ? &job->deadline.at : NULL, NULL, job->bits));
}

static long await_private_word(const struct futex_wait *job)
{
	struct signal_mark mark = signals_mark();

	for (;;) {
		WITH_TICKET(ticket, job->word);
		struct deadline until = deadline_within(&job->deadline, LOOK_AGAIN_NS);

		if (*job->word != job->value)
			return -EAGAIN;
		end_if_stranded(&ticket);
		if (!park(&ticket, &until, false))
			return 0;
		if (interrupted_since(mark, !job->deadline.is_set))
			return -EINTR;
		if (deadline_has_passed(&job->deadline))
			return -ETIMEDOUT;
	}
}

static long await_word(struct futex_wait *job)
{
	bool out = in_tenant() && *job->word == job->value && !deadline_has_passed(&job->deadline) &&
	           may_step_out(FOR_LOCK);

	if (out)
		offer_locals_for(job->word);
	if (out && is_private(job->word))
		return await_private_word(job);
	run_wait(out, await_host_word, job, sizeof(*job));
	return job->result;
}

/* Whether this is a wait that may last. If so, *job describes it. */
static bool is_wait(const long args[6], struct futex_wait *job)
{
	int op = (int)args[1], flags = op & ~FUTEX_CMD_MASK;
	const struct timespec *time = (const struct timespec *)args[3];
	bool relative = (op & ~FUTEX_PRIVATE_FLAG) == FUTEX_WAIT;

	if (!(relative || (op & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET) || !args[0] || args[0] % (long)sizeof(int) ||
	    (time && !is_positive(time)))
		return false;
	*job = (struct futex_wait){
		.word = (atomic_uint *)args[0],
		.op = FUTEX_WAIT_BITSET | flags,
		.value = args[2],
		.bits = relative ? FUTEX_BITSET_MATCH_ANY : args[5],
		.deadline = relative || !time
	                            ? deadline_after(time)
	                            : deadline_at(op & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC, time),
	};
	return job->bits;
}

static NOINLINE long futex(const long args[6])
{
	int saved = errno, command = (int)args[1] & FUTEX_CMD_MASK;
	struct futex_wait job;

	if (in_tenant() && is_wait(args, &job))
		return to_libc(await_word(&job), saved);

	long result = LIBC(syscall)(SYS_futex, args[0], args[1], args[2], args[3], args[4], args[5]);

	/* A bay knows no bit sets, so all its threads look. A futex may always wake early. */
	if (result >= 0 && (command == FUTEX_WAKE || command == FUTEX_WAKE_BITSET)) {
		atomic_thread_fence(memory_order_seq_cst);
		result += unpark((void *)args[0], command == FUTEX_WAKE ? (int)args[2] : INT_MAX);
	}
	return result;
}

/* Like libc's, it reads six arguments however many there are. */
WRAPPER __attribute__((no_sanitize("address"))) long syscall(long number, ...)
{
	long args[6];
	va_list list;

	va_start(list, number);
	for (size_t i = 0; i < ARRAY_LEN(args); i++)
		args[i] = va_arg(list, long);
	va_end(list);
	if (number == SYS_futex)
		return futex(args);
	return LIBC(syscall)(number, args[0], args[1], args[2], args[3], args[4], args[5]);
}

static void count_fork(void)
{
	once_running += ONCE_PER_FORK;
}

__attribute__((constructor)) static void watch_forks(void)
{
	/* Without the handler a child could wait for a routine that its parent runs, so none is ever waited for. */
	if (pthread_atfork(NULL, NULL, count_fork))
		once_running = 0;
}

/*
 * Returns once libc can be called without a wait, which would be unseen. A look would not do, as another thread could
 * start the routine right after it. So only the thread that has claimed the flag goes on before the routine is done.
 */
static NOINLINE void claim_once(atomic_uint *word)
{
	int saved = errno;

	for (;;) {
		unsigned state = 0;

		if (atomic_compare_exchange_strong(word, &state, once_running | ONCE_CLAIMED) ||
		    (state & ~ONCE_CLAIMED) != once_running)
			break;

		/* A claim lasts only until the next function has the flag, and that need not wake anybody. */
		struct futex_wait job = {
			.word = word,
			.op = FUTEX_WAIT_BITSET_PRIVATE,
			.value = state,
			.bits = FUTEX_BITSET_MATCH_ANY,
			.deadline = state & ONCE_CLAIMED ? deadline_within(&NEVER, (long)NS_PER_MS) : NEVER,
		};

		await_word(&job);
	}
	errno = saved;
}

WRAPPER int pthread_once(pthread_once_t *once, void (*routine)(void))
{
	if (unlikely(load_relaxed((atomic_uint *)once) != ONCE_DONE) && once_running)
		claim_once((atomic_uint *)once);
	return LIBC(pthread_once)(once, routine);
}
