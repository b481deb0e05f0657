/* SPDX-License-Identifier: MIT */
/* Finding the functions that this library replaces. */
#include "adapters/malloc/next.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <stdio.h>

#include "adapters/bridge.h"

#define LIBSTDCXX "libstdc++.so.6"

extern HIDDEN struct next __start_xpfo_next[], __stop_xpfo_next[];

/* The C++ library may have come with a plugin, where RTLD_NEXT does not look. It stays loaded from then on. */
static void *find_in_cxx_library(const char *name)
{
	void *library = NEXT(dlopen)(LIBSTDCXX, RTLD_LAZY | RTLD_NOLOAD);

	if (!library)
		library = NEXT(dlopen)("libc++.so.1", RTLD_LAZY | RTLD_NOLOAD);
	/* A program that has its C++ library linked in gets here only once operator new has failed. */
	if (!library)
		library = NEXT(dlopen)(LIBSTDCXX, RTLD_LAZY);
	return library ? dlsym(library, name) : NULL;
}

static void *find_in_libc(const char *name)
{
	void *library = NEXT(dlopen)(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);

	return library ? dlsym(library, name) : NULL;
}

/* It loads nothing, and may find nothing. */
static void *find_loaded(const struct next *next)
{
	if (!next->skips_others)
		return dlsym(RTLD_NEXT, next->name);
	return next->is_cxx ? NULL : find_in_libc(next->name);
}

void *next_find(struct next *next)
{
	void *function = find_loaded(next);

	if (!function && next->is_cxx)
		function = find_in_cxx_library(next->name);
	if (!function) {
		char why[256];

		snprintf(why, sizeof(why), "xpfo-malloc finds no %s after its own: link or preload xpfo-malloc first",
		         next->name);
		xpfo_private_die(why);
	}
	store_relaxed(&next->function, function);
	return function;
}

void next_find_all(void)
{
	bool has_cxx = dlsym(RTLD_NEXT, "__cxa_throw");

	for (struct next *next = __start_xpfo_next; next < __stop_xpfo_next; next++)
		if (has_cxx || !next->is_cxx)
			store_relaxed(&next->function, find_loaded(next));
	/* The program must not find an error that it did not cause. */
	dlerror();
}
