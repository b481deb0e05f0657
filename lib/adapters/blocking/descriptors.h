/* SPDX-License-Identifier: MIT */
/*
 * Waiting on a descriptor that another thread may close.
 *
 * A call that blocks in the kernel keeps its file. A wrapper has only the number, which may be another tenant's
 * connection by the time that it is back inside. A duplicate would keep the file too, but would halve the number of
 * connections that the process can have. So the wrapper remembers which file it had, and stops if that has gone.
 */
#pragma once

#include "adapters/blocking/wait.h"

struct held_file {
	int fd;
	dev_t device;
	ino_t inode;
};

/* False if fd is not open. */
bool hold_file(int fd, struct held_file *file);

/* As await_events(), or -EBADF if the descriptor no longer means that file. With no events it only sleeps. */
int await_file(bool out, const struct held_file *file, short events, const struct deadline *deadline);
