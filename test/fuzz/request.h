/* SPDX-License-Identifier: MIT */
// What a guarded call does in the fuzzers, under fault injection and in the torture test.
#pragma once

#include "check.h"

#include <cstdlib>
#include <xpfo/fault.h>

struct Request {
	xpfo_fault_kind ending = XPFO_FAULT_NONE; // or else MISUSE, STACK or CRASH
	const void *frame = nullptr;
	bool registered = false;
	int cleaned = 0;
};

__attribute__((noinline, no_sanitize("address", "thread"))) inline void overflow_the_stack()
{
	for (volatile char *at = static_cast<char *>(__builtin_frame_address(0)) - 4096;; at -= 256 << 10)
		*at = 0;
}

inline void serve(void *arg)
{
	Request &request = *static_cast<Request *>(arg);
	const xpfo_tenant *tenant = xpfo_current();
	int steps = 0;

	request.frame = __builtin_frame_address(0);
	request.registered =
		xpfo_cleanup_push([](void *count) { ++*static_cast<int *>(count); }, &request.cleaned) == 0;
	const int result =
		xpfo_outside([](void *copy) { *static_cast<int *>(copy) += !xpfo_current(); }, &steps, sizeof(steps));
	CHECK(steps == (result == 0) && xpfo_current() == tenant, "stepping outside returned %d", result);
	if (request.ending == XPFO_FAULT_MISUSE)
		xpfo_free(&steps);
	if (request.ending == XPFO_FAULT_STACK)
		overflow_the_stack();
	if (request.ending == XPFO_FAULT_CRASH)
		__builtin_trap();
}
