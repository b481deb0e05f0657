/* SPDX-License-Identifier: MIT */
/* Reporting and dying. */
#pragma once

#include "util/line.h"

/* Writes "xpfo: ", the line and a newline to standard error at once. Async-signal-safe. */
void os_report(const struct line *line);

/* Reports and aborts. */
_Noreturn void die(const char *why);
