/* SPDX-License-Identifier: MIT */
/* The C declarations of <xpfo/batch.h> as release 0.1.0 had them. Never change them. */
#ifndef XPFO_BATCH_H
#define XPFO_BATCH_H
#include <xpfo/xpfo.h>
struct xpfo_batch;
struct xpfo_batch_opts {
	size_t size;
	unsigned long long delay_ns;
	unsigned long long turn_ns;
	size_t max_items;
};
XPFO_API XPFO_MUST_USE int xpfo_batch_create(const struct xpfo_batch_opts *opts, struct xpfo_batch **out);
XPFO_API int xpfo_batch_destroy(struct xpfo_batch *batch);
XPFO_API XPFO_MUST_USE int xpfo_batch_add(struct xpfo_batch *batch, struct xpfo_tenant *tenant,
                                          void (*fn)(void *arg, int error), void *arg);
XPFO_API int xpfo_batch_fd(const struct xpfo_batch *batch);
XPFO_API int xpfo_batch_run(struct xpfo_batch *batch);
XPFO_API size_t xpfo_batch_pending(struct xpfo_batch *batch);
#endif
