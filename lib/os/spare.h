/* SPDX-License-Identifier: MIT */
/*
 * Mappings held back for changes that must not fail. At vm.max_map_count even closing a range fails if it has to split
 * a mapping, so whoever opens one that might merge reserves a spare: two mappings, enough to cut out any range.
 *
 * One is held for each kmap window, each range in a deferred queue, and each range of an open view that may touch
 * another open tenant's.
 */
#pragma once

#include "os/map.h"

MUST_USE int os_spares_start(void);
void os_spares_stop(void);

/* In a child. */
void os_spares_forget(void);

MUST_USE int os_spares_reserve(size_t n);
void os_spares_release(size_t n);

/* os_protect() that spends spares if it has to, and aborts rather than fail. */
void os_protect_surely(void *addr, size_t len, enum os_access access, int key);
