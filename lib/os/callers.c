/* SPDX-License-Identifier: MIT */
/* Finding out, from the calling thread's frames, on whose behalf it is about to wait. */
#include "os/callers.h"

#include <stdlib.h>
#include <unwind.h>

#include "os/tools.h"
#include "os/unwind.h"

/* Handlers and allocators are shallow, and a walk costs time for each frame. */
#define MOST_FRAMES 64

/* In switch.S. */
extern HIDDEN const char os_diversion[];

/* These name jemalloc, tcmalloc and mimalloc, also behind another library that provides malloc. */
WEAK void mallctl(void);
WEAK void tc_malloc(void);
WEAK void mi_malloc(void);
WEAK void __sanitizer_get_heap_size(void);

static struct range allocators[3], provider;

void os_callers_init(void)
{
	allocators[0] = os_code_around((uintptr_t)mallctl);
	allocators[1] = os_code_around((uintptr_t)tc_malloc);
	allocators[2] = os_code_around((uintptr_t)mi_malloc);
	/* A sanitizer's library provides malloc, but its calls are the program's, passed on. */
	if (!__sanitizer_get_heap_size)
		provider = os_code_around((uintptr_t)malloc);
}

struct walk {
	bool (*is_wrapper)(const void *function);
	unsigned depth;      /* 0 until the innermost wrapper */
	unsigned wrappers;   /* how many of those frames are wrappers' */
	unsigned under_libc; /* frames from the first of libc's on, but for libc's own */
	bool calls_wrapper;  /* the next frame does */
	bool own;            /* the last frame was libxpfo's, and called a wrapper */
	bool bounded;        /* it has come to where libxpfo called the program */
	bool in_provider, in_runtime;
};

static _Unwind_Reason_Code visit(struct _Unwind_Context *frame, void *arg)
{
	struct walk *walk = arg;
	int interrupted;
	uintptr_t pc = _Unwind_GetIPInfo(frame, &interrupted), function = _Unwind_GetRegionStart(frame);

	walk->bounded = pc == (uintptr_t)os_program_return || pc == (uintptr_t)os_diversion;
	if (!pc || walk->own || walk->bounded)
		return _URC_END_OF_STACK;

	bool wraps = walk->is_wrapper((const void *)function), in_libc = os_is_libc(pc);

	if (!walk->depth && !wraps)
		return _URC_NO_REASON;
	if (walk->calls_wrapper && !wraps) {
		walk->own = os_is_libxpfo(pc);
		walk->in_provider |= walk->depth == walk->wrappers && os_lies_in(pc, &provider, 1);
		walk->in_runtime = in_libc || os_lies_in(pc, allocators, ARRAY_LEN(allocators));
	}
	walk->in_runtime |= interrupted || os_is_allocator(function);
	walk->under_libc += walk->under_libc ? !in_libc : in_libc;
	walk->calls_wrapper = wraps;
	walk->wrappers += wraps;
	return walk->in_runtime || ++walk->depth > MOST_FRAMES ? _URC_END_OF_STACK : _URC_NO_REASON;
}

enum os_caller os_caller_of(bool (*is_wrapper)(const void *function))
{
	struct walk walk = {.is_wrapper = is_wrapper};

	_Unwind_Backtrace(visit, &walk);
	if (walk.own || walk.in_runtime || !walk.depth)
		return OS_RUNTIME;
	if (walk.in_provider)
		return OS_PROVIDER;
	/* libc also starts main(), threads and fibers. At most the program's entry point then lies under it. */
	return walk.under_libc > (walk.bounded ? 0 : 2) ? OS_CALLBACK : OS_PROGRAM;
}
