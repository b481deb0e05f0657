/* SPDX-License-Identifier: MIT */
/*
 * The library's own descriptors. The program does not know of them, so it may close one and get the number back for a
 * file of its own. Each is therefore tagged, and checked before every use.
 */
#pragma once

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/base.h"

/*
 * The tag is the signal that the file would send for O_ASYNC, which any kind of file can carry and is cheap to read.
 * The C library keeps this number to itself, so no program's file has it.
 */
#define OS_FD_TAG 32

/* All zeros is a descriptor that is not open. */
struct os_fd {
	atomic_int number;
	bool marks_table;
	_Atomic(struct os_fd *) next;
};

/*
 * make returns a new close-on-exec descriptor, or -1 with errno. The result is never 0, 1 or 2, and children of fork
 * close it. Returns 0 or -errno, and leaves the sentence to the caller.
 */
MUST_USE int os_fd_open(struct os_fd *fd, int (*make)(const void *arg), const void *arg);

/* For os_fd_use(). */
int os_fd_check_again(const struct os_fd *fd);

/*
 * The number to pass to a system call. It aborts if the program has closed or replaced the descriptor. It is inline
 * because each return after a system call is mispredicted.
 */
static inline int os_fd_use(const struct os_fd *fd)
{
	int number = fd->number;

	/* Read again, as a new file of ours takes the number from this record before it is tagged. */
	if (likely(number && syscall(SYS_fcntl, number, F_GETSIG, 0) == OS_FD_TAG && fd->number))
		return number;
	return os_fd_check_again(fd);
}

/* The same for a call that changes nothing and may fail. A thread of the library's own gets -1, and does not abort. */
int os_fd_use_to_look(const struct os_fd *fd);

/* Lets a child tell by this memory file whether it shares its parent's descriptors. */
void os_fd_mark_table(struct os_fd *fd);

/*
 * Runs fn, which opens files for a moment and uses no other. A program cannot know when the library's own threads take
 * a number, and may put a file of its own there, so for them fn runs on a thread that has its own descriptors.
 */
void os_fds_apart(void (*fn)(void *arg), void *arg);

/* Harmless if it is not open, or no longer ours. */
void os_fd_close(struct os_fd *fd);

/* Opens path to read, from the folder dir or AT_FDCWD. */
MUST_USE int os_fd_open_path(struct os_fd *fd, int dir, const char *path);

/* Reads the start of a small file as a string; false if it cannot. */
bool os_read_text(int dir, const char *path, char *text, size_t size);

/* The number that such a file starts with, or otherwise. */
size_t os_read_number(const char *path, size_t otherwise);

/* These go around a fork, so that it does not fall between opening a descriptor and recording it. */
void os_fds_pause(void);
void os_fds_resume(void);

/* In a child: drops the records of the parent's descriptors, and closes them unless the two share them. */
void os_fds_forget(bool forked);
