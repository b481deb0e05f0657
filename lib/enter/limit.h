/* SPDX-License-Identifier: MIT */
/*
 * The limit on a call's CPU time. Reading that clock is a system call, so the count starts at the call's first tick,
 * which most calls never see.
 */
#pragma once

#include "tenant/self.h"

/* *outer is for limit_end(), which follows even a failure. With bound, a limit further out applies too. */
MUST_USE int limit_begin(uint64_t cpu_ns, bool bound, uint64_t *outer);
void limit_end(uint64_t outer);

/* At a tick: whether the time is up. */
bool limit_tick(void);

/* The thread is back from where no tick could end its call. If one found the time up, another comes now. */
void limit_catch_up(void);
