/* SPDX-License-Identifier: MIT */
/* Finding the functions that this library stands in front of, and those that stand in front of it. */
#include "adapters/blocking/libc.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <xpfo/fault.h>

#include "os/tools.h"

#define AS_NAME(name) #name,
static const char *const names[] = {FOR_EACH_WRAPPED(AS_NAME)};

_Atomic(void *) libc_functions[WRAPPED_COUNT];

/* What the program reaches by each name, and the function behind that if it is a sanitizer's stub. */
static const void *fronts[WRAPPED_COUNT][2];

/* The linker defines these. */
extern HIDDEN const char __ehdr_start[], __etext[];

WEAK void __sanitizer_get_heap_size(void);

/* libxpfo finds this library's code by this name, and never abandons a call in it. */
WRAPPER void xpfo_blocking_present(void);

void xpfo_blocking_present(void) {}

void *libc_find(enum wrapped which)
{
	int saved = errno;
	void *function = NULL;

#ifdef __x86_64__
	/* Before glibc 2.36, dlsym() finds the condition variables of 2002. */
	if (!strncmp(names[which], "pthread_cond_", strlen("pthread_cond_")) && which != WRAPPED_pthread_cond_clockwait)
		function = dlvsym(RTLD_NEXT, names[which], "GLIBC_2.3.2");
#endif
	function = function ? function : dlsym(RTLD_NEXT, names[which]);
	/* libc comes first, so only this library's own calls can get here. */
	if (!function && !(function = dlsym(dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD), names[which])))
		abort();
	store_relaxed(&libc_functions[which], function);
	errno = saved;
	return function;
}

bool is_wrapper(const void *function)
{
	if (offset_from(__ehdr_start, function) < offset_from(__ehdr_start, __etext))
		return true;
	for (size_t i = 0; function && i < WRAPPED_COUNT; i++)
		if (function == fronts[i][0] || function == fronts[i][1])
			return true;
	return false;
}

static const void *find_interceptor(const char *name)
{
	char symbol[64];

	snprintf(symbol, sizeof(symbol), "___interceptor_%s", name);

	const void *function = dlsym(RTLD_DEFAULT, symbol);

	/* Drops the message of a failure, which the program would take for its own. */
	dlerror();
	return function;
}

/* A signal handler must not be the first to call the loader. */
__attribute__((constructor)) static void find_all(void)
{
	for (enum wrapped which = 0; which < WRAPPED_COUNT; which++) {
		libc_function(which);
		fronts[which][0] = dlsym(RTLD_DEFAULT, names[which]);
		fronts[which][1] = __sanitizer_get_heap_size ? find_interceptor(names[which]) : NULL;
	}
	if (xpfo_outside_check(is_wrapper))
		abort();
}
