/* SPDX-License-Identifier: MIT */
/*
 * The audit's record of each block, and of each thread's variables. A record outlasts its block, so that what is left
 * in freed memory can be traced. Where records overlap, the newest is right.
 */
#pragma once

#include "adapters/malloc/audit/sites.h"

enum record_kind {
	HOST_BLOCK,
	HOST_BLOCK_FROM_INSIDE, /* its site counts it */
	TENANT_BLOCK,
	THREAD_VARIABLES,
};

struct record {
	char *start; /* NULL in an empty slot */
	size_t size;
	struct site *site; /* of a block; for a thread's variables, one that only names their file */
	uint64_t serial;
	enum record_kind kind;
	bool freed;
};

/* Returns false if there is no memory for it. */
MUST_USE bool records_add(struct record record);

/* Harmless for a block that has no record. */
void records_end(void *start);

/* The record around addr. It takes time for every record. */
bool records_find(const void *addr, struct record *out);

/* The same in a signal handler, which gives up if the records stay locked. */
bool records_try_to_find(const void *addr, struct record *out);

/* Visits the host memory that is in use. It cannot be freed meanwhile, and visit must not call malloc(). */
void records_each_live(void (*visit)(const struct record *record, void *arg), void *arg);

/* These go around a fork. They nest, as other fork handlers may allocate. */
void records_lock(void);
void records_unlock(void);
