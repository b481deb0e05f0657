// SPDX-License-Identifier: MIT
// What the torture test's threads share: the tenants, and a board that says where each has left a stamp.
#pragma once

#include "fuzz/check.h"
#include "fuzz/stamp.h"

#include <array>
#include <atomic>
#include <mutex>
#include <xpfo/xpfo.h>

// A stamp that only one tenant may ever see. The entry stays up after the memory is freed or the tenant destroyed.
struct Secret {
	const char *view = nullptr;
	const char *host = nullptr; // null if the policy may leave it reachable there
	Stamp stamp = 0;
};

using Board = std::array<Secret, 64>;

struct Stage {
	xpfo_pool_opts opts = {};
	xpfo_pool *pool = nullptr;
	std::atomic<bool> over = false;
	std::atomic<bool> pausing = false; // threads then wait between two steps
	std::atomic<unsigned> paused = 0;
	std::atomic<unsigned long> steps = 0, probes = 0, forks = 0;

	std::mutex lock; // guards the rest, and is never held across a call that waits
	std::array<xpfo_tenant *, 5> tenants = {};
	Board board;
};

// A new tenant with a number of its own.
xpfo_tenant *make_tenant(xpfo_pool *pool);

// Takes random steps until the run is over.
void work(Stage &stage, unsigned seed);

// A number below limit, from the calling thread's own generator.
unsigned random_below(unsigned limit);
