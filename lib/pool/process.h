/* SPDX-License-Identifier: MIT */
/* What all pools of a process share. */
#pragma once

#include "tenant/pool.h"

/* Comes before the first handle of any kind is made. */
MUST_USE int process_set_up(void);

/* Starts and stops what a pool needs of the process, its policy included. */
MUST_USE int process_add_pool(struct xpfo_pool *pool);
void process_remove_pool(struct xpfo_pool *pool);
