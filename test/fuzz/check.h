// SPDX-License-Identifier: MIT
// An assertion for the test programs that have no framework, in C or C++.
#pragma once

#include <stdio.h>
#include <stdlib.h>

// CHECK(condition, format, ...) aborts, which is what a fuzzer and a debugger both stop at.
#define CHECK(condition, ...)                                                                                          \
	do {                                                                                                           \
		if (!(condition)) {                                                                                    \
			fprintf(stderr, "%s:%d: ", __FILE__, __LINE__);                                                \
			fprintf(stderr, __VA_ARGS__);                                                                  \
			fprintf(stderr, " (%s)\n", #condition);                                                        \
			abort();                                                                                       \
		}                                                                                                      \
	} while (0)
