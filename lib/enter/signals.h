/* SPDX-License-Identifier: MIT */
/* What each signal means for the guarded call that it interrupts. */
#pragma once

#include "os/signal.h"

/* Installs the handler for these groups, in a process that has claimed the library. */
MUST_USE int signals_catch(unsigned groups);

/* Finds the code of the runtime, once. Later calls are async-signal-safe. */
void signals_find_runtime(void);
