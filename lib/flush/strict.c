/* SPDX-License-Identifier: MIT */
/* The original XPFO: each allocation is zeroed through the host view and revoked on the spot. */
#include "flush/policy.h"

const struct flush_policy policy_strict = {
	.name = "strict",
	.exposure = XPFO_EXPOSURE_NONE,
	.admit = flush_zero_and_revoke,
	.revoke = flush_revoke_now,
};
