/* SPDX-License-Identifier: MIT */
/* Whole segments are closed before any tenant gets a frame of them, so an allocation has nothing left to revoke. */
#include "flush/policy.h"

const struct flush_policy policy_batched = {
	.name = "batched",
	.exposure = XPFO_EXPOSURE_NONE,
	.revokes_ahead = true,
	.caches = true,
	.revoke = flush_revoke_now,
};
