/* SPDX-License-Identifier: MIT */
/* scanf() and its kin, whose conversions with an m allocate for the caller. They are handed over as in handed.c. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "adapters/malloc/allocate.h"
#include "adapters/malloc/next.h"

/* vsscanf() or vfscanf(). */
typedef int scanner(void *source, const char *format, va_list args);

struct conversion {
	size_t argument; /* counted from 1 */
	size_t width;
	bool allocates, wide;
	char letter;
};

/* The first member of a set may be a bracket. */
static const char *past_set(const char *members)
{
	members += *members == '^';

	const char *end = *members ? strchr(members + 1, ']') : NULL;

	return end ? end + 1 : NULL;
}

/* Reads up to the end of the next conversion that counts in the result. Returns NULL if there is none. */
static const char *parse(const char *format, struct conversion *conversion)
{
	while (format && (format = strchr(format, '%'))) {
		char *end;
		size_t position = strtoul(++format, &end, 10);

		if (*end == '$')
			format = end + 1;
		else
			position = conversion->argument + 1;

		size_t flags = strspn(format, "*'I");
		bool skipped = memchr(format, '*', flags);

		format += flags;
		conversion->width = strspn(format, "0123456789") ? strtoul(format, NULL, 10) : 1;
		format += strspn(format, "0123456789");

		size_t modifiers = strspn(format, "mhlLqjzt");
		char letter = conversion->letter = format[modifiers];

		conversion->allocates = memchr(format, 'm', modifiers) && letter && strchr("cCsS[", letter);
		conversion->wide = memchr(format, 'l', modifiers) || letter == 'C' || letter == 'S';
		format += modifiers + (letter != '\0');
		if (letter == '[')
			format = past_set(format);
		if (skipped || letter == '%')
			continue;
		conversion->argument = position;
		if (letter != 'n')
			return format;
	}
	return NULL;
}

static void **argument(va_list args, size_t position)
{
	void **pointer = NULL;
	va_list rest;

	va_copy(rest, args);
	while (position--)
		pointer = va_arg(rest, void **);
	va_end(rest);
	return pointer;
}

static size_t size_of(const struct conversion *conversion, void *block)
{
	size_t unit = conversion->wide ? sizeof(wchar_t) : 1;

	/* The block of a %mc is shorter than its width if the input was. */
	if (conversion->letter == 'c' || conversion->letter == 'C')
		return min(conversion->width * unit, beneath()->usable_size(block));
	return ((conversion->wide ? wcslen(block) : strlen(block)) + 1) * unit;
}

/* Adopts the blocks of the first count conversions, or with no caller frees them. Returns whether all are left. */
static bool visit_blocks(const char *format, va_list args, int count, const void *caller)
{
	struct conversion conversion = {0};
	bool whole = true;

	while (count-- > 0 && (format = parse(format, &conversion))) {
		void **block = conversion.allocates ? argument(args, conversion.argument) : NULL;

		if (block && caller) {
			*block = adopt(*block, size_of(&conversion, *block), caller);
		} else if (block) {
			release(*block);
			*block = NULL;
		}
		whole &= !block || *block;
	}
	return whole;
}

static int scan(scanner *next, void *source, const char *format, va_list args, const void *caller)
{
	va_list again;

	va_copy(again, args);

	int count = next(source, format, again);

	va_end(again);
	if (!is_inside() || !strchr(format, 'm') || !wants_tenant(caller) || visit_blocks(format, args, count, caller))
		return count;
	visit_blocks(format, args, count, NULL);
	errno = ENOMEM;
	return EOF;
}

/* The headers rename these functions, so each gets its symbol by a label. */
#define SCANNER(prefix, fn, inner, source, ...)                                                                        \
	REPLACES int with_list_##prefix##fn(__VA_ARGS__, va_list args) __asm__(#prefix "v" #fn);                       \
	REPLACES int with_dots_##prefix##fn(__VA_ARGS__, ...) __asm__(#prefix #fn);                                    \
	int with_list_##prefix##fn(__VA_ARGS__, va_list args)                                                          \
	{                                                                                                              \
		return scan(NEXT_AS(scanner, .name = #prefix #inner), source, format, args, CALLER);                   \
	}                                                                                                              \
	int with_dots_##prefix##fn(__VA_ARGS__, ...)                                                                   \
	{                                                                                                              \
		va_list args;                                                                                          \
		va_start(args, format);                                                                                \
		int count = scan(NEXT_AS(scanner, .name = #prefix #inner), source, format, args, CALLER);              \
		va_end(args);                                                                                          \
		return count;                                                                                          \
	}

#define SCANNERS(prefix)                                                                                               \
	SCANNER(prefix, sscanf, vsscanf, source, void *source, const char *format)                                     \
	SCANNER(prefix, fscanf, vfscanf, source, void *source, const char *format)                                     \
	SCANNER(prefix, scanf, vfscanf, stdin, const char *format)

SCANNERS()
SCANNERS(__isoc99_)
#if __GLIBC_PREREQ(2, 38)
SCANNERS(__isoc23_)
#endif
