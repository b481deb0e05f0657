/* SPDX-License-Identifier: MIT */
/* Ends a test program that finds something wrong. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition) require(condition, #condition)

static inline void require(bool ok, const char *condition)
{
	if (ok)
		return;
	fprintf(stderr, "not so: %s\n", condition);
	exit(EXIT_FAILURE);
}
