/* SPDX-License-Identifier: MIT */
/* open_memstream(), whose text is the C library's until the stream is closed, and then its caller's. */
#include <stdio.h>
#include <wchar.h>

#include "adapters/malloc/allocate.h"
#include "adapters/malloc/next.h"

/* A stream that a tenant has opened. Records are used again and never freed, so that the list needs no lock. */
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
