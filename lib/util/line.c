/* SPDX-License-Identifier: MIT */
/* One line of text, built with no allocation and no stdio. */
#include "util/line.h"

/* Two names and the longest message fit in a line. */
#define QUOTED_MAX 128

static const char digits[] = "0123456789abcdef";

static void add_char(struct line *line, char c)
{
	if (line->len + 1 < sizeof(line->text))
		line->text[line->len++] = c;
	line->text[line->len] = '\0';
}

void line_add(struct line *line, const char *text)
{
	while (*text)
		add_char(line, *text++);
}

void line_add_address(struct line *line, const void *addr)
{
	uint64_t value = (uintptr_t)addr;

	line_add(line, "0x");
	for (int shift = (63 - __builtin_clzll(value | 1)) & ~3; shift >= 0; shift -= 4)
		add_char(line, digits[(value >> shift) & 15]);
}

void line_add_quoted(struct line *line, const char *text)
{
	size_t start = line->len;

	add_char(line, '"');
	for (; *text && line->len - start < QUOTED_MAX; text++) {
		unsigned char c = (unsigned char)*text;

		if (c >= ' ' && c <= '~' && c != '"' && c != '\\') {
			add_char(line, *text);
		} else {
			line_add(line, "\\x");
			add_char(line, digits[c >> 4]);
			add_char(line, digits[c & 15]);
		}
	}
	line_add(line, *text ? "\"..." : "\"");
}
