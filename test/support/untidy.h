// SPDX-License-Identifier: MIT
// Makes the test process as untidy as real programs are, in the ways that XPFO_TEST_UNTIDY names.
#pragma once

// Called once, before the first test. Throws on a name that it does not know.
void make_untidy();

// Fails the test if the library has taken a closed stream's number, or changed the thread's modes or signal mask.
void expect_still_untidy();
