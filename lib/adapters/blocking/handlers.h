/* SPDX-License-Identifier: MIT */
/*
 * Which signals have interrupted a thread.
 *
 * A wrapper waits in ppoll(), which any handler ends, on behalf of a call such as read(), which one with SA_RESTART
 * does not. The kernel does not say which handler ran, so each is installed behind a function that takes note.
 */
#pragma once

#include "util/base.h"

/* A point in the calling thread's history of signals. */
struct signal_mark {
	unsigned handled, unrestartable;
};

struct signal_mark signals_mark(void);

/* Whether a handler has run since the mark that ends a call. If the call restarts, one with SA_RESTART does not. */
bool interrupted_since(struct signal_mark mark, bool restarts);
