/* SPDX-License-Identifier: MIT */
/* Slow memory work in batches: through io_uring where there is a ring, else a system call each. */
#pragma once

#include "os/file.h"

#define OS_CHORES_MAX 32

struct os_ring;

struct os_chore {
	const struct os_file *file;
	size_t offset, len;
	bool done; /* the result */
};

/* Returns NULL, or why there is no ring. One thread uses a ring. */
const char *os_ring_open(struct os_ring **out);

/* ring may be NULL, here and below. */
void os_ring_close(struct os_ring *ring);

/* Returns when all n ranges are holes. */
void os_punch_all(struct os_ring *ring, struct os_chore *chores, size_t n);

/* Returns whether the range of the tenant view is now all huge pages. */
bool os_collapse(struct os_ring *ring, const struct os_file *file, size_t offset, size_t len);
