/* SPDX-License-Identifier: MIT */
/* The limit on a call's CPU time. */
#include "enter/limit.h"

#include "os/process.h"
#include "os/timer.h"

/* self.limit is 0, a deadline, or with this bit a length of time that has not yet begun. One word is signal-safe. */
#define UNSTARTED ((uint64_t)1 << 63)

static THREAD_LOCAL volatile bool ran_out; /* at the last tick */

static uint64_t deadline(uint64_t now)
{
	if (self.limit & UNSTARTED)
		self.limit = now + (self.limit & ~UNSTARTED);
	return self.limit;
}

int limit_begin(uint64_t cpu_ns, bool bound, uint64_t *outer)
{
	cpu_ns = min(cpu_ns, UNSTARTED / 2);
	if (likely(!self.limit)) {
		*outer = 0;
		self.limit = cpu_ns | UNSTARTED;
	} else {
		uint64_t now = os_cpu_time();

		*outer = deadline(now);
		self.limit = min(now + cpu_ns, bound ? *outer : OS_NEVER);
	}
	return os_tick_expect();
}

void limit_end(uint64_t outer)
{
	self.limit = outer;
}

bool limit_tick(void)
{
	if (!thread_is_fresh() || !self.limit)
		return false;

	uint64_t now = os_cpu_time();

	if (os_tick_expect())
		die("a time limit cannot be kept: timer_settime keeps failing");
	return ran_out = now >= deadline(now);
}

void limit_catch_up(void)
{
	if (unlikely(ran_out)) {
		ran_out = false;
		os_tick_now();
	}
}
