/* SPDX-License-Identifier: MIT */
/* Reporting and dying. */
#include "os/process.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

void os_report(const struct line *line)
{
	struct iovec parts[] = {{"xpfo: ", 6}, {(char *)line->text, line->len}, {"\n", 1}};

	/* With standard error gone there is nobody left to tell. */
	while (syscall(SYS_writev, STDERR_FILENO, parts, ARRAY_LEN(parts)) < 0 && errno == EINTR)
		;
}

atomic_bool os_dying;

void die(const char *why)
{
	struct line line = {0};

	os_dying = true;
	line_add(&line, why);
	os_report(&line);
	abort();
}
