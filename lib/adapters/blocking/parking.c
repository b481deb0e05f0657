/* SPDX-License-Identifier: MIT */
/* Waiting for an object in tenant memory. */
#include "adapters/blocking/parking.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#include "adapters/bridge.h"

/* An address has 48 bits, and those of an object end in two zeros. */
#define COUNT_BITS 18
#define COUNT (((uint64_t)1 << COUNT_BITS) - 1)
#define SEVERAL (~COUNT)

struct bay bays[1 << BAY_BITS];

static uint64_t tag_of(const volatile void *object)
{
	return (uint64_t)(uintptr_t)object >> 2 << COUNT_BITS;
}

struct ticket ticket_take(const volatile void *object)
{
	struct bay *bay = bay_of(object);
	uint64_t parked = bay->parked, tag;

	do
		tag = !parked || (parked & ~COUNT) == tag_of(object) ? tag_of(object) : SEVERAL;
	while (!atomic_compare_exchange_weak(&bay->parked, &parked, tag | ((parked & COUNT) + 1)));
	/* libc's next look at the object may be a relaxed load. */
	atomic_thread_fence(memory_order_seq_cst);
	return (struct ticket){.bay = bay, .wakes = bay->wakes};
}

static int wake(struct bay *bay, int count)
{
	int saved = errno;

	bay->wakes++;

	long woken = LIBC(syscall)(SYS_futex, &bay->wakes, FUTEX_WAKE_PRIVATE, count);

	errno = saved;
	return woken < 0 ? 0 : (int)woken;
}

void ticket_return(struct ticket *ticket)
{
	uint64_t parked = ticket->bay->parked;

	while (!atomic_compare_exchange_weak(&ticket->bay->parked, &parked, (parked & COUNT) == 1 ? 0 : parked - 1))
		;
}

int wake_bay(const volatile void *object, int count)
{
	struct bay *bay = bay_of(object);
	int woken = (bay->parked & ~COUNT) == tag_of(object) ? wake(bay, count) : 0;

	/* Checked afterwards, as a thread that waits for another object may have come in time to take that wake. */
	return woken + ((bay->parked & ~COUNT) == SEVERAL ? wake(bay, INT_MAX) : 0);
}

WRAPPER void xpfo_blocking_wake_all(void);

void xpfo_blocking_wake_all(void)
{
	for (size_t i = 0; i < ARRAY_LEN(bays); i++)
		if (bays[i].parked)
			wake(&bays[i], INT_MAX);
}

struct parking {
	struct ticket ticket;
	struct deadline deadline;
	bool cancellable;
	int err;
};

static void sleep_in_bay(void *arg)
{
	struct parking *job = arg;
	const struct deadline *until = &job->deadline;
	int op = FUTEX_WAIT_BITSET_PRIVATE |
	         (until->is_set && until->clock == CLOCK_REALTIME ? FUTEX_CLOCK_REALTIME : 0);
	int saved = errno, type = PTHREAD_CANCEL_DEFERRED;

	/* This is how libc makes a cancellation point of one system call. */
	if (job->cancellable)
		pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type); // NOLINT(cert-pos47-c)

	long failed = LIBC(syscall)(SYS_futex, &job->ticket.bay->wakes, op, job->ticket.wakes,
	                            until->is_set ? &until->at : NULL, NULL, FUTEX_BITSET_MATCH_ANY);

	if (job->cancellable)
		pthread_setcanceltype(type, NULL);
	job->err = failed && (errno == ETIMEDOUT || errno == EINTR) ? errno : 0;
	errno = saved;
}

static void sleep_outside(void *job)
{
	run_wait(true, sleep_in_bay, job, sizeof(struct parking));
}

/* The thread may have used up a wake that another needs. */
static void give_up(void *arg)
{
	struct parking *job = arg;

	ticket_return(&job->ticket);
	wake(job->ticket.bay, INT_MAX);
}

void end_if_stranded(struct ticket *ticket)
{
	if (!xpfo_private_is_stranded())
		return;
	if (ticket)
		ticket_return(ticket);
	xpfo_private_end_stranded();
}

int park(const struct ticket *ticket, const struct deadline *deadline, bool cancellable)
{
	struct parking job = {*ticket, *deadline, cancellable, 0};

	run_cancellable(sleep_outside, give_up, &job);
	return job.err;
}
