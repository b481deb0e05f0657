/* SPDX-License-Identifier: MIT */
/* Letting the threads of one tenant use each other's locals. */
#pragma once

#include "util/base.h"

/* Whether addr is a local of another thread of the current tenant, and worth another try. Async-signal-safe. */
bool locals_open_after_fault(const void *addr);
