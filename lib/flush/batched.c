/* SPDX-License-Identifier: MIT */
/* Whole segments are closed before any tenant gets a frame of them, so an allocation has nothing left to revoke. */
#include "flush/policy.h"
#include "os/spare.h"

static const struct host_view closed_while_free = {
	.protect = os_protect,
	.protect_surely = os_protect_surely,
};

static bool keep(struct frame_run run, bool raw)
{
	(void)run, (void)raw;
	return true;
}

const struct flush_policy policy_batched = {
	.name = "batched",
	.exposure = XPFO_EXPOSURE_NONE,
	.host_view = &closed_while_free,
	.keep = keep,
	.revoke = flush_revoke_now,
};
