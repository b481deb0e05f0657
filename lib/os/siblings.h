/* SPDX-License-Identifier: MIT */
/*
 * The rights of the process's other threads. The kernel sets a thread's rights only when it is born, to its creator's,
 * so a key that the process once used and freed may still be open in any of them.
 */
#pragma once

#include "util/base.h"

/* Denies the library's keys to every other thread that runs the program's code. */
MUST_USE int os_siblings_deny_keys(void);

/*
 * Whether the process has workers of the kernel's, such as io_uring's, whose rights nothing can change. It looks only
 * if the number of threads differs from *threads, which it updates.
 */
bool os_has_kernel_workers(size_t *threads);
