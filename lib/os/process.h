/* SPDX-License-Identifier: MIT */
/* Dying, and what a child of fork must not inherit. */
#pragma once

#include "util/line.h"
#include "util/list.h"

/* Writes "xpfo: ", the line and a newline to standard error at once. Async-signal-safe. */
void os_report(const struct line *line);

/* Reports and aborts. */
_Noreturn void die(const char *why);

/* Counts the forks above this process. A handle made under another count is inherited. */
extern unsigned os_generation;

/* Call it once. forget runs in each child, after the descriptors below are closed. */
MUST_USE int os_watch_forks(void (*forget)(void));

/* Holds off fork, and cancellation, while a descriptor or mapping exists that a child would still inherit. */
void os_fork_block(void);
void os_fork_allow(void);

/* A descriptor that children of fork close. */
struct os_fd {
	int fd;
	struct list link;
};

/* These two are called with fork blocked. */
void os_fd_track(struct os_fd *tracked, int fd);
void os_fd_untrack(struct os_fd *tracked);

void os_fd_close(struct os_fd *tracked);
