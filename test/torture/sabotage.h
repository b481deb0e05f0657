/* SPDX-License-Identifier: MIT */
/* Takes one safeguard out of the library, to show that the torture test notices. */
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Takes out "revocation", "close", "wipe" or "barrier". False for any other name. Call it before any pool exists. */
bool take_out(const char *safeguard);

/* Sleeps for a random moment, one time in so many. */
void dawdle(unsigned one_in);

/* Whether late_stores.c holds stores back. Set it before any pool exists. */
extern bool stores_are_late;

/* Completes the stores that late_stores.c holds back, in every thread. */
void land_all_stores(void);

#ifdef __cplusplus
}
#endif
