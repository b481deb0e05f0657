/* SPDX-License-Identifier: MIT */
/*
 * Who gets the tenant's memory. Code is exempt if it keeps state for the whole process: the C library, its modules, the
 * loader, libxpfo and whatever the program has named. The return address of a call tells whose code made it.
 */
#pragma once

#include "adapters/malloc/scope.h"

#define CALLER __builtin_return_address(0)

#define CODE_PAGE_SHIFT 12
#define VERDICTS 4096

/* Each is the number of a page of code, above two bits of enum verdict. */
extern HIDDEN _Atomic uintptr_t verdicts[VERDICTS];

enum verdict {
	UNKNOWN,
	ORDINARY,
	EXEMPT,
	AS_ITS_CALLER, /* the C++ library, while some exempt library uses it */
};

/* It is true of nearly every call from the tenant's own code, and costs one load. */
static inline bool is_known_ordinary(const void *caller)
{
	uintptr_t page = (uintptr_t)caller >> CODE_PAGE_SHIFT;

	return load_relaxed(&verdicts[page % VERDICTS]) == (page << 2 | ORDINARY);
}

bool is_exempt(const void *caller);

/* Whether a new block for this caller comes from the current tenant. */
static inline bool wants_tenant(const void *caller)
{
	return is_inside() && !xpfo_private_self.host_scope && (is_known_ordinary(caller) || !is_exempt(caller)) &&
	       xpfo_current();
}

/* Whether addr is in a variable of the program's or a library's that is not thread-local. */
bool is_static(void *addr);

/* Libraries have come or gone, so an address may be another's now. */
void callers_forget(void);

/* Whether the file at path is the library of this name, as xpfo_malloc_exempt() takes one. */
bool is_library(const char *path, const char *name);
