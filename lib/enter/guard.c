/* SPDX-License-Identifier: MIT */
/* Running code that a fault may cut short. */
#include "enter/guard.h"

#include "enter/kmap.h"
#include "enter/thread.h"
#include "os/signal.h"

/* Returns whether fn did. The jump lands in a frame of its own, so that no live variable can be clobbered. */
static NOINLINE bool run_guarded(struct guard *guard, void (*fn)(void *arg), void *arg)
{
	if (sigsetjmp(guard->back, 0))
		return false;
	self.guard = guard;
	fn(arg);
	return true;
}

bool guard_run(struct guard *guard, void (*fn)(void *arg), void *arg)
{
	struct guard *outer = self.guard;
	unsigned generation = self.generation, maps = self.map_count, host_scope = self.host_scope;
	struct os_thread_state state;

	os_guard_begin(&state);

	bool returned = run_guarded(guard, fn, arg);

	/* fn may have forked, and this may be the child. */
	thread_refresh();
	self.guard = self.generation == generation ? outer : NULL;
	if (likely(returned)) {
		os_guard_end(&state);
		return true;
	}
	os_guard_recover(&state);
	store_release(&self.in_heap, false);
	thread_reset_rights();
	windows_unwind(maps);
	self.host_scope = host_scope;
	return false;
}

void guard_abandon(void)
{
	siglongjmp(self.guard->back, 1);
}
