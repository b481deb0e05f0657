/* SPDX-License-Identifier: MIT */
/* Never revokes: the baseline for speed, and the control that shows that a leak test can fail. */
#include "flush/policy.h"

const struct flush_policy policy_unsafe_none = {
	.name = "unsafe_none",
	.exposure = XPFO_EXPOSURE_UNBOUNDED,
	.caches = true,
};
