/* SPDX-License-Identifier: MIT */
/* Flush combining: once enough CPUs are revoking, one thread flushes for all that are, and all wait for it. */

#include "flush/policy.h"
#include "os/thread.h"
#include "util/error.h"
#include "util/memory.h"

/* A CPU counts as active for one or two periods of about a millisecond. */
#define PERIOD_SHIFT 20

/* Waiting for company pays while it takes less than the shootdown that it saves. */
#define GATHER_NS (10 * NS_PER_US)

#define BATCH_MAX 64

/* After a batch whose ranges lay too far apart to share a flush, this many revocations go alone. */
#define BACKOFF 64

struct request {
	struct request *next;
	char *host;
	size_t len;
	atomic_bool served;
};

struct broadcast {
	_Atomic uint64_t period, cpus_now, cpus_before; /* racy: a wrong count only picks the slower way */
	atomic_int alone;                               /* racy too: what is left of the backoff */
	char apart[CACHE_LINE]; /* every revocation reads the above, and only combined ones write the rest */
	_Atomic(struct request *) requests;
	atomic_uint waiting;
	atomic_bool has_leader;
};

static unsigned count_active_cpus(struct broadcast *state)
{
	uint64_t period = os_now() >> PERIOD_SHIFT, last = load_relaxed(&state->period);
	uint64_t me = 1ULL << (os_cpu() % 64);

	if (period > last && atomic_compare_exchange_strong(&state->period, &last, period)) {
		uint64_t cpus = atomic_exchange(&state->cpus_now, me);

		store_relaxed(&state->cpus_before, period == last + 1 ? cpus : 0);
	}
	if (!(load_relaxed(&state->cpus_now) & me))
		atomic_fetch_or(&state->cpus_now, me);
	return __builtin_popcountll(load_relaxed(&state->cpus_now) | load_relaxed(&state->cpus_before));
}

/* Closes the ranges of up to BATCH_MAX requests, and returns the first that is left. */
static struct request *serve(struct flush *flush, struct request *first)
{
	struct broadcast *state = flush->state;
	struct iovec ranges[BATCH_MAX];
	struct request *rest = first;
	size_t n = 0;

	for (; rest && n < BATCH_MAX; rest = rest->next)
		ranges[n++] = (struct iovec){rest->host, rest->len};
	atomic_fetch_sub(&state->waiting, n);

	size_t merged = flush_merge(ranges, n);

	if (!flush_unmap_together(ranges, merged) && merged == n && n > 1)
		store_relaxed(&state->alone, BACKOFF);
	for (size_t i = 0; i < merged; i++) {
		if (flush_revoke_now(flush, ranges[i].iov_base, ranges[i].iov_len))
			continue;
		for (struct request *request = first; request != rest; request = request->next)
			if (offset_from(ranges[i].iov_base, request->host) < ranges[i].iov_len)
				request->len = 0;
	}
	for (struct request *next; first != rest; first = next) {
		/* Pairs with the acquire in revoke_range(). The request is on its thread's stack, and gone after this.
		 */
		next = first->next;
		store_release(&first->served, true);
	}
	return rest;
}

static void lead(struct flush *flush, unsigned expected)
{
	struct broadcast *state = flush->state;
	uint64_t until = os_now() + GATHER_NS;

	for (unsigned turns = 0; load_relaxed(&state->waiting) < expected && os_now() < until;)
		os_relax(&turns);
	for (struct request *request = atomic_exchange(&state->requests, NULL); request;)
		request = serve(flush, request);
}

static int revoke_range(struct flush *flush, char *host, size_t len)
{
	struct broadcast *state = flush->state;
	unsigned active = count_active_cpus(state);

	if (active < flush->opts->broadcast_cpus ||
	    (load_relaxed(&state->alone) > 0 && sub_relaxed(&state->alone, 1) > 0))
		return flush_revoke_now(flush, host, len);

	struct request request = {.next = load_relaxed(&state->requests), .host = host, .len = len};

	while (!atomic_compare_exchange_weak(&state->requests, &request.next, &request))
		;
	atomic_fetch_add(&state->waiting, 1);
	for (unsigned turns = 0; !load_acquire(&request.served);) {
		if (load_relaxed(&state->has_leader) || atomic_exchange(&state->has_leader, true)) {
			os_relax(&turns);
			continue;
		}
		if (!load_acquire(&request.served))
			lead(flush, active);
		store_release(&state->has_leader, false);
	}
	/* What the leader could not close is tried again here, where its error can be returned. */
	return request.len ? flush_revoke_now(flush, host, len) : 0;
}

static int start(struct flush *flush)
{
	struct broadcast *state = own_malloc(sizeof(*state));

	if (!state)
		return fail_no_memory();
	*state = (struct broadcast){0};
	flush->state = state;
	return 0;
}

static void stop(struct flush *flush)
{
	own_free(flush->state);
}

const struct flush_policy policy_broadcast = {
	.name = "broadcast",
	.exposure = XPFO_EXPOSURE_NONE,
	.admit = flush_zero_and_revoke,
	.revoke = revoke_range,
	.start = start,
	.stop = stop,
};
