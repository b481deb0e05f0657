// SPDX-License-Identifier: MIT
// A monotonic clock that stands still until the test moves it.
//
// Linking this replaces clock_gettime() and pthread_cond_clockwait() for the whole program, the library included.
// The durations that GoogleTest prints are on this clock too.
#pragma once

#include <cstdint>

// Moves the clock on, and wakes the threads whose timed waits have run out.
void advance_clock(uint64_t ns);

// Moves the clock on for the calling thread alone. The others act as if they had been starved of CPU since then.
// They catch up at this thread's next advance_clock().
void advance_own_clock(uint64_t ns);
