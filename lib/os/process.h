/* SPDX-License-Identifier: MIT */
/* Reporting and dying. */
#pragma once

#include "util/line.h"

/* Writes "xpfo: ", the line and a newline to standard error at once. Async-signal-safe. */
void os_report(const struct line *line);

/* Set once die() has been called, whose abort no guarded call may contain. */
extern atomic_bool os_dying;

/* Reports and aborts. */
_Noreturn void die(const char *why);
