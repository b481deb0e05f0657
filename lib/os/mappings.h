/* SPDX-License-Identifier: MIT */
/*
 * The library's share of vm.max_map_count. Of the mappings that the program leaves, the pools may take five eighths at
 * rest and a quarter more to open a tenant, so that an eighth remains while one tenant is open.
 */
#pragma once

#include "util/base.h"

/* Comes before a change that may add two mappings. -ENOMEM once the pools have their share. */
MUST_USE int os_mappings_take(void);

/* The same for one of many changes that can be tried again later. It may refuse sooner than count the mappings again.
 */
bool os_mappings_take_soon(void);

/* The same for a change that only buys speed, which gets a smaller share. */
bool os_mappings_take_spare(void);

/* How many separate ranges one tenant may have. */
size_t os_mappings_per_tenant(void);
