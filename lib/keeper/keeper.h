/* SPDX-License-Identifier: MIT */
/* The pool's background thread. It ends while no tenant needs it. */
#pragma once

void *keeper_run(void *pool);
