// SPDX-License-Identifier: MIT
// Elders: threads that were started before the tests' pools, and wait until a test needs a thread.
#pragma once

#include <cstddef>
#include <functional>
#include <thread>

void start_elders(size_t count);

// Runs body on an elder if one is left, and otherwise on a new thread.
std::thread on_oldest_thread(std::function<void()> body);
