// SPDX-License-Identifier: MIT
// The time limit, at a moment that no client can aim for.
#include "support/harness.h"

#include <csignal>
#include <xpfo/fault.h>

// Its header is for C alone.
extern "C" {
void watchdog_start(void);
bool watchdog_run(void (*fn)(void *arg), void *arg, unsigned limit_ms);
}

namespace
{

void touch(void *closed)
{
	*static_cast<volatile char *>(closed) = 1;
}

void touch_in_time(void *closed)
{
	watchdog_run(touch, closed, 1000);
	_exit(2); // only a jump into the abandoned call gets here
}

int tick_after_a_violation()
{
	xpfo_pool *pool;
	xpfo_tenant *alice, *bob;

	watchdog_start();
	if (xpfo_pool_create(nullptr, &pool) || xpfo_tenant_create(pool, nullptr, &alice) ||
	    xpfo_tenant_create(pool, nullptr, &bob) || xpfo_enter(alice))
		return 1;
	void *secret = xpfo_malloc(1);
	xpfo_leave();
	if (xpfo_call(bob, touch_in_time, secret, nullptr) != -EFAULT)
		return 1;
	for (int tick = 0; tick < 200; tick++)
		raise(SIGVTALRM);
	return 0;
}

TEST(Watchdog, DoesNotJumpBackIntoACallThatAViolationEnded)
{
	EXPECT_EXIT(_exit(tick_after_a_violation()), testing::ExitedWithCode(0), "");
}

// Blocking the signal merges the ticks, as a long system call does.
void work_unseen(void *)
{
	sigset_t ticks;

	sigemptyset(&ticks);
	sigaddset(&ticks, SIGVTALRM);
	if (pthread_sigmask(SIG_BLOCK, &ticks, nullptr))
		_exit(2);
	for (clock_t end = clock() + CLOCKS_PER_SEC / 4; clock() < end;)
		continue;
	if (pthread_sigmask(SIG_UNBLOCK, &ticks, nullptr))
		_exit(2);
}

int finishes_within(unsigned limit_ms)
{
	watchdog_start();
	return watchdog_run(work_unseen, nullptr, limit_ms);
}

TEST(Watchdog, CountsTicksThatArriveAsOneSignal)
{
	SKIP_UNLESS(!under_tsan, "ThreadSanitizer delivers signals when it chooses");
	EXPECT_EXIT(_exit(finishes_within(50)), testing::ExitedWithCode(0), "");
	EXPECT_EXIT(_exit(finishes_within(5000)), testing::ExitedWithCode(1), "");
}

} // namespace
