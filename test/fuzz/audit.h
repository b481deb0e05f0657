// SPDX-License-Identifier: MIT
// Runs the library's own invariants.
#pragma once

#include "check.h"

extern "C" {
#include "pages/audit.h"
}

inline void audit(xpfo_tenant *tenant)
{
	const char *invariant = tenant_audit(tenant);
	CHECK(!invariant, "it no longer holds that %s", invariant);
}
