/* SPDX-License-Identifier: MIT */
/* A descriptor that an event loop polls, and that is readable between a ring and the next hush. */
#pragma once

#include "os/fd.h"

struct os_bell {
	struct os_fd handle;
	bool timed;
};

/* Only a timed bell can ring later, and it is dearer to ring. */
MUST_USE int os_bell_create(struct os_bell *bell, bool timed);
void os_bell_destroy(struct os_bell *bell);

MUST_USE int os_bell_ring(const struct os_bell *bell, uint64_t delay);
MUST_USE int os_bell_hush(const struct os_bell *bell);
