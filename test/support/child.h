// SPDX-License-Identifier: MIT
// Tests and statements that need a process of their own.
//
// A child of fork inherits no pool, so these start the test program again and run the current test from its top.
#pragma once

#include <csignal>
#include <functional>
#include <gtest/gtest.h>
#include <string>

// The statement must abort, having printed just one line: "xpfo: " and something that matches the regular expression.
#define EXPECT_FATAL(statement, pattern)                                                                               \
	EXPECT_EXIT(statement, testing::KilledBySignal(SIGABRT), "^xpfo: [^\n]*(" + std::string(pattern) + ")[^\n]*\n$")

// The statement must die of SIGSEGV or SIGBUS, with standard error matching the regular expression.
#define EXPECT_FAULT(statement, pattern) EXPECT_EXIT(statement, killed_by_fault, pattern)

bool killed_by_fault(int status);

// The rest of the test runs in a fresh process, which must leave standard error empty. For tests that lower limits,
// deny system calls or install handlers. A variable, if given as "NAME=value", is added to that process's environment.
#define IN_OWN_PROCESS(...)                                                                                            \
	do {                                                                                                           \
		if (rerun_in_own_process(__VA_ARGS__))                                                                 \
			return;                                                                                        \
	} while (0)

// False in the fresh process.
bool rerun_in_own_process(const char *variable = nullptr);

// Runs body in a plain fork and returns the wait status, which is 0 if every expectation in it held.
int status_of_fork(const std::function<void()> &body);
