/* SPDX-License-Identifier: MIT */
/* Orphans: blocks of the parent's tenants, to which a child of fork still has pointers. */
#pragma once

#include "util/base.h"

/* In a child of fork. */
void orphans_expect(void);

/* For a block that passes the filter and is in none of this process's pools. */
bool is_orphan(const void *block);
