/* SPDX-License-Identifier: MIT */
/* A tenant's invariants, for tests and fuzzers to run. */
#pragma once

struct xpfo_tenant;

/* Recounts a live tenant's pages from their flags. Returns NULL, or the invariant that does not hold. */
const char *tenant_audit(struct xpfo_tenant *tenant);
