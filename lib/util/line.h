/* SPDX-License-Identifier: MIT */
/* One line of text, built with no allocation and no stdio, so that a signal handler can do it. */
#pragma once

#include "util/base.h"

struct line {
	size_t len;
	char text[512]; /* always terminated; what does not fit is dropped */
};

void line_add(struct line *line, const char *text);
void line_add_address(struct line *line, const void *addr);

/* Adds a user's text in quotes, escaped so that it cannot end the line or steer a terminal, and cut if long. */
void line_add_quoted(struct line *line, const char *text);
