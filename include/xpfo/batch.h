/* SPDX-License-Identifier: MIT */
/* Work that is queued for tenants and run grouped by tenant. The conventions of <xpfo/xpfo.h> apply. */
#ifndef XPFO_BATCH_H
#define XPFO_BATCH_H

#include <xpfo/fault.h>

#ifdef __cplusplus
extern "C" {
#endif

/* == Batching == */

struct xpfo_batch;

/* Settings of a batch. */
struct xpfo_batch_opts {
	size_t size;                 /* sizeof(struct xpfo_batch_opts) */
	unsigned long long delay_ns; /* how long the descriptor stays quiet so that items can gather; default none */
	unsigned long long turn_ns;  /* after this long, a tenant's turn starts no further item; default 0.5 ms */
	size_t max_items;            /* the most that may be pending; default 1,048,576 */
	unsigned flags;              /* 0 or XPFO_CALL_SHARED_STACK */
};

/*
 * Creates a batch: a queue of items for tenants of any pool, in which the items of one tenant share a switch. It
 * starts no thread. A child process can only destroy the batches that it inherits, and their items are not called.
 *
 * Returns 0; -EINVAL for a bad option; or -ENOMEM or -EMFILE at a limit of the process.
 */
XPFO_API XPFO_MUST_USE int xpfo_batch_create(const struct xpfo_batch_opts *opts, struct xpfo_batch **out);

/*
 * Calls each item that is still queued with -ESHUTDOWN, then destroys the batch. NULL is harmless.
 *
 * Returns 0, or -EBUSY during xpfo_batch_run().
 */
XPFO_API int xpfo_batch_destroy(struct xpfo_batch *batch);

/*
 * Queues an item, from any thread, inside any tenant or none. If this succeeds, fn is called exactly once, after the
 * tenant's earlier items have returned. It must return too, not throw, jump out or end its thread.
 *
 * If error is 0, fn is inside the tenant and on its stack, as in a guarded call but with no guard. It may use
 * xpfo_call() at no further switch, and xpfo_outside() to wait. Otherwise the item could not
 * run and the tenant was not entered: error is -ECANCELED if the tenant is retired, -ESTALE if it is destroyed,
 * -ESHUTDOWN if the batch is being destroyed, or another error of xpfo_enter(). A queued item does not hold up the
 * destroy of its tenant.
 *
 * Returns 0; -EAGAIN if max_items are pending; -ESHUTDOWN from an item that xpfo_batch_destroy() calls; or -ENOMEM.
 */
XPFO_API XPFO_MUST_USE int xpfo_batch_add(struct xpfo_batch *batch, struct xpfo_tenant *tenant,
                                          void (*fn)(void *arg, int error), void *arg);

/*
 * A descriptor for poll, epoll or an event library. It becomes readable delay_ns after an item arrives in an empty
 * batch, and stays so until xpfo_batch_run() has taken every item. Watch it level-triggered; never read or close it.
 *
 * Returns the descriptor.
 */
XPFO_API int xpfo_batch_fd(const struct xpfo_batch *batch);

/*
 * Gives one turn to each tenant that has items, the longest waiting first, and does not wait for delay_ns. A turn
 * enters the tenant, runs the items that it had by then until turn_ns is used up, and leaves. A tenant with items left
 * goes to the back of the line, for the next call.
 *
 * That bounds the wait. In a loop that calls this whenever the descriptor is readable, a tenant's oldest item starts
 * within delay_ns plus one turn of each other tenant, however much they queue. Nothing is preempted, so a turn lasts
 * up to turn_ns plus one item, after waiting as xpfo_enter() does. Several threads may run one batch; they take
 * different tenants.
 *
 * Returns 0, also if there was nothing to do, or -EALREADY if this thread is inside a tenant.
 */
XPFO_API int xpfo_batch_run(struct xpfo_batch *batch);

/* The items that are queued, or belong to a turn that has not ended. */
XPFO_API size_t xpfo_batch_pending(struct xpfo_batch *batch);

#ifdef __cplusplus
}
#endif

#endif
