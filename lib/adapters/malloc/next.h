/* SPDX-License-Identifier: MIT */
/* Replacing a function of another library, and finding the one that was replaced. */
#pragma once

#include "util/base.h"

#define REPLACES __attribute__((visibility("default")))

/*
 * Declares replacing_NAME() to replace libstdc++'s NAME@VERSION. The symbol has that version but not as its default, so
 * the linker binds no program to it, and one that carries its own C++ library keeps it.
 */
#define REPLACE_CXX(result, name, version, parameters)                                                                 \
	REPLACES result replacing_##name parameters;                                                                   \
	__asm__(".symver replacing_" #name ", " #name "@" version)

struct next {
	const char *name;
	_Atomic(void *) function;
	bool is_cxx;
	bool skips_others; /* it must be the C or C++ library's own, and not jemalloc's or xpfo-blocking's */
} __attribute__((aligned(32)));

/* It aborts if there is no such function. */
void *next_find(struct next *next);

/* Looks up all that can be found now. A later search takes the loader's lock, at a moment that nobody chose. */
void next_find_all(void);

#define NEXT_AS(type, ...)                                                                                             \
	__extension__({                                                                                                \
		static struct next next __attribute__((section("xpfo_next"))) = {__VA_ARGS__};                         \
		void *known = load_relaxed(&next.function);                                                            \
		(type *)(likely(known) ? known : next_find(&next));                                                    \
	})

/* The function that would have been called without this library. */
#define NEXT(fn) NEXT_AS(__typeof__(fn), .name = #fn)
#define NEXT_CXX(fn) NEXT_AS(__typeof__(replacing_##fn), .name = #fn, .is_cxx = true)

/* The C library's function, whoever else has replaced it. */
#define LIBC_OWN(fn) NEXT_AS(__typeof__(fn), .name = #fn, .skips_others = true)
