/* SPDX-License-Identifier: MIT */
/* Streams. They are host memory and their buffers are too, so these are wiped as soon as they are done with. */
#include <stdio.h>
#include <string.h>
#include <wchar.h>

#include "adapters/malloc/allocate.h"
#include "adapters/malloc/next.h"

/*
 * A tenant's open_memstream(), whose text is the C library's until the stream is closed, and then its caller's. Records
 * are used again and never freed, so that the list needs no lock.
 */
struct memstream {
	struct memstream *next;
	_Atomic(FILE *) stream; /* NULL if the record is free */
	void **text;
	const size_t *len;
	size_t unit;
};

#define BEING_FILLED ((FILE *)1)

static _Atomic(struct memstream *) memstreams;

static struct memstream *claim(FILE *stream)
{
	for (struct memstream *record = memstreams; record; record = record->next)
		if (record->stream == stream &&
		    atomic_compare_exchange_strong(&record->stream, &(FILE *){stream}, BEING_FILLED))
			return record;
	return NULL;
}

static FILE *remember(FILE *stream, void **text, const size_t *len, size_t unit, const void *caller)
{
	if (!stream || !wants_tenant(caller))
		return stream;

	struct memstream *record = claim(NULL);

	if (!record) {
		if (!(record = beneath()->malloc(sizeof(*record)))) {
			if (!NEXT(fclose)(stream))
				release(*text);
			errno = ENOMEM;
			return NULL;
		}
		*record = (struct memstream){.next = memstreams, .stream = BEING_FILLED};
		while (!atomic_compare_exchange_weak(&memstreams, &record->next, record))
			;
	}
	record->text = text;
	record->len = len;
	record->unit = unit;
	record->stream = stream;
	return stream;
}

REPLACES FILE *open_memstream(char **text, size_t *len)
{
	return remember(NEXT(open_memstream)(text, len), (void **)text, len, sizeof(**text), CALLER);
}

REPLACES FILE *open_wmemstream(wchar_t **text, size_t *len)
{
	return remember(NEXT(open_wmemstream)(text, len), (void **)text, len, sizeof(**text), CALLER);
}

REPLACES int fclose(FILE *stream)
{
	WIPING;
	struct memstream *record = stream ? claim(stream) : NULL;

	if (likely(!record))
		return NEXT(fclose)(stream);

	struct memstream closing = {.text = record->text, .len = record->len, .unit = record->unit};

	record->stream = NULL;

	int result = NEXT(fclose)(stream);

	if (*closing.text && !(*closing.text = adopt(*closing.text, (*closing.len + 1) * closing.unit, CALLER)))
		return EOF;
	return result;
}

/* The flags of glibc's FILE: the stream is on the list of files, as no memstream is; and it was last written to. */
#define LINKED 0x80
#define PUTTING 0x800

/* A buffer of the program's own may be a tenant's, and closed. */
static void wipe_if_spent(FILE *stream)
{
	char *buffer = stream->_IO_buf_base;

	if ((stream->_flags & (LINKED | PUTTING)) == (LINKED | PUTTING) && stream->_mode < 0 &&
	    stream->_IO_write_ptr == buffer && stream->_IO_read_end == buffer && !is_tenant_memory(buffer))
		explicit_bzero(buffer, stream->_IO_buf_end - buffer);
}

REPLACES int fflush_unlocked(FILE *stream)
{
	int result = NEXT(fflush_unlocked)(stream);

	if (stream && is_inside())
		wipe_if_spent(stream);
	return result;
}

REPLACES int fflush(FILE *stream)
{
	int result = NEXT(fflush)(stream);

	/* The write is not made under this lock, which a cancellation would leave taken. */
	if (stream && is_inside()) {
		flockfile(stream);
		wipe_if_spent(stream);
		funlockfile(stream);
	}
	return result;
}

/* exit() or any tenant's fflush(NULL) would write what is pending to memory that is closed. */
REPLACES FILE *fmemopen(void *memory, size_t size, const char *mode)
{
	FILE *stream = NEXT(fmemopen)(memory, size, mode);

	if (!stream || !strpbrk(mode, "wa+") || !is_tenant_memory(memory) || !setvbuf(stream, NULL, _IONBF, 0))
		return stream;
	fclose(stream);
	return NULL;
}
