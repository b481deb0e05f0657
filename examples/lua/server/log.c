/* SPDX-License-Identifier: MIT */
/* Keeps what scripts print from stalling a worker or steering a terminal. */
#include <ctype.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "server.h"

enum {
	PATIENCE_MS = 100 /* in each second */
};

struct log {
	int fd;
	char buffer[PIPE_BUF];
};

/* O_NONBLOCK would be simpler, but would also change the descriptor for the shell and all others who share it. */
static bool has_room(int fd)
{
	static _Thread_local time_t second;
	static _Thread_local int waited_ms;
	struct pollfd out = {.fd = fd, .events = POLLOUT};
	time_t now = time(NULL);

	if (now != second)
		waited_ms = 0;
	second = now;
	for (; poll(&out, 1, 0) <= 0; waited_ms++) {
		if (waited_ms == PATIENCE_MS)
			return false;
		usleep(1000);
	}
	return true;
}

static ssize_t write_or_drop(void *arg, const char *text, size_t len)
{
	const struct log *log = arg;
	char piece[PIPE_BUF]; /* what a pipe with room is sure to take */

	for (size_t done = 0; done < len && has_room(log->fd);) {
		size_t count = 0;

		for (; count < sizeof(piece) && done + count < len; count++) {
			char c = text[done + count];

			piece[count] = c;
			if (iscntrl((unsigned char)c) && c != '\n' && c != '\t')
				piece[count] = ' ';
		}
		ssize_t written = write(log->fd, piece, count);
		if (written <= 0)
			break;
		done += written;
	}
	return (ssize_t)len;
}

static FILE *log_open(struct log *log)
{
	FILE *stream = must(fopencookie(log, "w", (cookie_io_functions_t){.write = write_or_drop}));

	must_work(setvbuf(stream, log->buffer, _IOLBF, sizeof(log->buffer)));
	return stream;
}

/* Both, because they are often the same pipe. */
void log_start(void)
{
	static struct log out = {.fd = STDOUT_FILENO}, errors = {.fd = STDERR_FILENO};

	stdout = log_open(&out);
	stderr = log_open(&errors);
}
