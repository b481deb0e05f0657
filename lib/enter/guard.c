/* SPDX-License-Identifier: MIT */
/* Running code that may be cut short. */

/* The checked longjmp takes a jump to a stack at a lower address for a bug. */
#undef _FORTIFY_SOURCE

#include "enter/guard.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "enter/kmap.h"
#include "enter/private.h"
#include "enter/thread.h"
#include "os/unwind.h"
#include "pages/stack.h"
#include "util/memory.h"

#define JUMP_ROOM (16 * KIB)

/* In host memory, out of the reach of a tenant's overruns. */
struct cleanup {
	void (*fn)(void *arg);
	void *arg;
};

struct guard *guard_current(void)
{
	return thread_is_fresh() ? self.guard : NULL;
}

/* Returns whether fn did. The jump lands in a frame of its own, so that no live variable can be clobbered. */
static NOINLINE bool run_guarded(struct guard *guard, void (*fn)(void *arg), void *arg)
{
	if (sigsetjmp(guard->back, 0))
		return false;
	guard->base = __builtin_dwarf_cfa();
	atomic_signal_fence(memory_order_seq_cst);
	self.guard = guard;
	atomic_signal_fence(memory_order_seq_cst);
	fn(arg);
	/* A time limit must not find the guard once its frame is gone. */
	self.guard = NULL;
	atomic_signal_fence(memory_order_seq_cst);
	return true;
}

bool guard_run(struct guard *guard, void (*fn)(void *arg), void *arg)
{
	struct guard *outer = self.guard;
	unsigned generation = self.generation, maps = self.map_count, host_scope = self.host_scope;
	struct os_thread_state state;

	guard->holds = guard->doubts = 0;
	guard->overdue = false;
	guard->stopped_at = NULL;
	guard->first_cleanup = self.cleanup_count;
	guard->lease = self.lease;
	guard->fault.kind = XPFO_FAULT_NONE;
	os_guard_begin(&state, guard->signals);

	bool returned = run_guarded(guard, fn, arg);

	if (unlikely(!returned) && self.lease != guard->lease) {
		os_stay_has_jumped(&self.lease->stay);
		self.lease = guard->lease;
	}
	/* fn may have forked, and this may be the child. */
	thread_refresh();
	if (likely(self.generation == generation)) {
		self.cleanup_count = guard->first_cleanup;
		self.guard = outer;
	}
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

static void jump(void *arg)
{
	struct guard *guard = arg;

	if (self.lease != guard->lease)
		os_stay_will_jump(&self.lease->stay);
	os_clear_registers();
	siglongjmp(guard->back, 1);
}

/* Where the tenant's stack has room below the code that was interrupted; NULL if that was not on it. */
static char *room_below(struct lease *lease, const char *sp)
{
	if (!lease || offset_from(lease->stay.floor - STACK_RESERVE, sp) >= STACK_RESERVE + lease->tenant->stack_bytes)
		return NULL;
	if (sp < lease->stay.floor + JUMP_ROOM && !stack_open_reserve(lease->tenant, lease->stack))
		return NULL;
	return sp < lease->stay.floor - STACK_RESERVE + JUMP_ROOM ? NULL : (char *)sp;
}

void guard_abandon(void)
{
	struct guard *guard = guard_current();

	/* The call was to end on its way out of fork(), and this is the child. It must not go on as the server. */
	if (!guard)
		_exit(127);
	/* Clean-ups run on top of the abandoned frames, which they may want to read. One that faults comes back here.
	 */
	guard->holds++;
	store_release(&self.in_heap, false);
	self.finding_caller = false;
	thread_reset_rights();
	/* If it cannot be opened, they have what is left of the stack. */
	if (self.cleanup_count > guard->first_cleanup && private_holds(self.lease, __builtin_frame_address(0)))
		stack_open_reserve(self.lease->tenant, self.lease->stack);
	while (self.cleanup_count > guard->first_cleanup)
		xpfo_cleanup_pop(true);
	self.guard = NULL;

	/* libc unlocks the stream of a printf that is jumped over, but only if the jump starts below its frames. */
	char *below = os_altstack_is_current() ? room_below(self.lease, guard->stopped_at) : NULL;

	if (below)
		os_go_below(below, jump, guard);
	jump(guard);
	abort();
}

int xpfo_cleanup_push(void (*fn)(void *arg), void *arg)
{
	int err = fn ? 0 : fail_null();

	if (err || (err = guard_current() ? 0 : fail(EPERM, "the thread is not in a guarded call")))
		return err;
	if (self.cleanup_count == self.cleanup_room) {
		size_t room = max(16, 2 * (size_t)self.cleanup_room);
		struct cleanup *cleanups = own_resize(self.cleanups, room, sizeof(*cleanups));

		if (!cleanups)
			return fail_no_memory();
		self.cleanups = cleanups;
		self.cleanup_room = room;
	}
	self.cleanups[self.cleanup_count++] = (struct cleanup){fn, arg};
	return 0;
}

void xpfo_cleanup_pop(bool run)
{
	struct guard *guard = guard_current();

	if (!guard || self.cleanup_count <= guard->first_cleanup)
		return;

	struct cleanup cleanup = self.cleanups[--self.cleanup_count];

	/* With the hold, the time limit finds a clean-up either listed or done. */
	guard->holds++;
	if (run)
		os_call_program((void (*)(void))cleanup.fn, cleanup.arg, 0);
	guard->holds--;
}

void guard_drop_cleanup(void (*fn)(void *arg), void *arg)
{
	struct guard *guard = guard_current();

	for (unsigned i = self.cleanup_count; guard && i > guard->first_cleanup; i--) {
		struct cleanup *cleanup = &self.cleanups[i - 1];

		if (cleanup->fn == fn && cleanup->arg == arg) {
			memmove(cleanup, cleanup + 1, (self.cleanup_count-- - i) * sizeof(*cleanup));
			return;
		}
	}
}
