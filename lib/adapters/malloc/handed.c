/* SPDX-License-Identifier: MIT */
/*
 * What the C library allocates for its caller to free.
 *
 * On the way it may also make state for the process, such as a stream's buffer or a character set's tables. So it
 * always works in host memory, and only the result is moved to the tenant.
 */

/* With optimisation, <stdio.h> would define getline() itself. */
#include <features.h>
#undef __USE_EXTERN_INLINES

#include <dirent.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#include "adapters/malloc/allocate.h"
#include "adapters/malloc/next.h"

/* The size that glibc gives a new line. */
#define FIRST_LINE 120

/* What _FORTIFY_SOURCE and older headers turn some calls into. */
int __asprintf_chk(char **out, int level, const char *format, ...);
int __vasprintf_chk(char **out, int level, const char *format, va_list args);
char *__strdup(const char *text), *__strndup(const char *text, size_t most);

static char *copy_text(const char *text, size_t len, const void *caller)
{
	char *copy = allocate(len + 1, caller);

	if (copy)
		*(char *)mempcpy(copy, text, len) = '\0';
	return copy;
}

REPLACES char *strdup(const char *text)
{
	return copy_text(text, strlen(text), CALLER);
}

REPLACES char *__strdup(const char *text)
{
	return copy_text(text, strlen(text), CALLER);
}

REPLACES char *strndup(const char *text, size_t most)
{
	return copy_text(text, strnlen(text, most), CALLER);
}

REPLACES char *__strndup(const char *text, size_t most)
{
	return copy_text(text, strnlen(text, most), CALLER);
}

REPLACES wchar_t *wcsdup(const wchar_t *text)
{
	size_t size = (wcslen(text) + 1) * sizeof(*text);
	wchar_t *copy = allocate(size, CALLER);

	return copy ? memcpy(copy, text, size) : NULL;
}

/* At level 0 this checks nothing, and is vasprintf(). */
static int print(char **out, int level, const char *format, va_list args, const void *caller)
{
	char *text;
	int len = NEXT(__vasprintf_chk)(&text, level, format, args);

	if (len < 0 || !(text = adopt(text, (size_t)len + 1, caller)))
		return -1;
	*out = text;
	return len;
}

REPLACES int vasprintf(char **out, const char *format, va_list args)
{
	return print(out, 0, format, args, CALLER);
}

REPLACES int __vasprintf_chk(char **out, int level, const char *format, va_list args)
{
	return print(out, level, format, args, CALLER);
}

REPLACES int asprintf(char **out, const char *format, ...)
{
	va_list args;

	va_start(args, format);

	int len = print(out, 0, format, args, CALLER);

	va_end(args);
	return len;
}

REPLACES int __asprintf_chk(char **out, int level, const char *format, ...)
{
	va_list args;

	va_start(args, format);

	int len = print(out, level, format, args, CALLER);

	va_end(args);
	return len;
}

/* A block stays on its side as it grows, so it is enough to make the first. */
static ssize_t read_line(char **line, size_t *room, int end, FILE *stream, const void *caller)
{
	if (line && room && (!*line || !*room) && wants_tenant(caller)) {
		if (!(*line = xpfo_malloc(FIRST_LINE)))
			return -1;
		*room = FIRST_LINE;
	}
	return NEXT(getdelim)(line, room, end, stream);
}

REPLACES ssize_t getline(char **line, size_t *room, FILE *stream)
{
	return read_line(line, room, '\n', stream, CALLER);
}

REPLACES ssize_t getdelim(char **line, size_t *room, int end, FILE *stream)
{
	return read_line(line, room, end, stream, CALLER);
}

REPLACES ssize_t __getdelim(char **line, size_t *room, int end, FILE *stream)
{
	return read_line(line, room, end, stream, CALLER);
}

static char *adopt_text(char *text, const void *caller)
{
	return text ? adopt(text, strlen(text) + 1, caller) : NULL;
}

REPLACES char *realpath(const char *path, char *buffer)
{
	char *resolved = NEXT(realpath)(path, buffer);

	return buffer ? resolved : adopt_text(resolved, CALLER);
}

REPLACES char *canonicalize_file_name(const char *path)
{
	return adopt_text(NEXT(canonicalize_file_name)(path), CALLER);
}

REPLACES char *getcwd(char *buffer, size_t size)
{
	char *path = NEXT(getcwd)(buffer, size);

	if (buffer)
		return path;
	return size ? adopt(path, size, CALLER) : adopt_text(path, CALLER);
}

REPLACES char *get_current_dir_name(void)
{
	return adopt_text(NEXT(get_current_dir_name)(), CALLER);
}

/* Takes what scandir() returned, and returns it or -1. */
static int adopt_entries(void *out, int count, const void *caller)
{
	struct dirent **entries = count > 0 ? *(struct dirent ***)out : NULL;
	bool whole = true;

	if (!entries || !wants_tenant(caller))
		return count;

	struct dirent **list = (struct dirent **)xpfo_calloc(count, sizeof(*list));

	for (int i = 0; i < count; i++) {
		entries[i] = adopt(entries[i], entries[i]->d_reclen, caller);
		whole &= entries[i] != NULL;
	}
	for (int i = 0; i < count; i++) {
		if (list && whole)
			list[i] = entries[i];
		else
			release(entries[i]);
	}
	release((void *)entries);
	if (!list || !whole) {
		release((void *)list);
		errno = ENOMEM;
		return -1;
	}
	*(struct dirent ***)out = list;
	return count;
}

/* meson asks for 64-bit offsets, under which the headers give scandir() the other's name. Both have one layout. */
#define SCANDIR(fn)                                                                                                    \
	REPLACES int scan_##fn(const char *path, void *out, void *filter, void *order) __asm__(#fn);                   \
	int scan_##fn(const char *path, void *out, void *filter, void *order)                                          \
	{                                                                                                              \
		return adopt_entries(out, NEXT_AS(__typeof__(scan_##fn), .name = #fn)(path, out, filter, order),       \
		                     CALLER);                                                                          \
	}

SCANDIR(scandir)
SCANDIR(scandir64)
