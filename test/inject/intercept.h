/* SPDX-License-Identifier: MIT */
/* Stands between the library and the system, by way of the linker's --wrap. */
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

enum verdict {
	PROCEED,
	FAIL,
	FAIL_LATE, /* the call takes effect and then reports an error, as when only part of a range could be changed */
};

/* The program defines this. It runs before each call that can fail. */
enum verdict intercept(const char *call, bool can_fail_late);

/* If set, mprotect does not close the ranges that this picks. */
extern bool (*stays_open)(const void *addr);

/* What has been acquired through the wrapped calls and not released. */
struct holdings {
	long blocks, mapped_bytes, threads, keys;
	long locks; /* by the calling thread */
};

struct holdings holdings_now(void);

/* The same, after giving up the addresses that destroyed pools leave reserved on purpose. */
struct holdings holdings_without_graves(void);

#ifdef __cplusplus
}
#endif
