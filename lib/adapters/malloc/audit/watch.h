/* SPDX-License-Identifier: MIT */
/* Recording what is allocated. */
#pragma once

#include "util/base.h"

/* Comes before each question. Returns 0 if the records are whole, with the caller's own variables among them. */
MUST_USE int watch_check(void);
