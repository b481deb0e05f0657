/* SPDX-License-Identifier: MIT */
/* Guarded calls. */
#include "enter/fault.h"
#include "enter/gate.h"
#include "enter/kmap.h"
#include "enter/thread.h"
#include "os/signal.h"
#include "pages/hold.h"

/* Returns whether fn did. The jump lands in a frame of its own, so that no live variable can be clobbered. */
static NOINLINE bool run_guarded(struct guard *guard, void (*fn)(void *arg), void *arg)
{
	if (sigsetjmp(guard->back, 0))
		return false;
	self.guard = guard;
	fn(arg);
	return true;
}

/* The thread is inside the tenant. Returns whether fn returned. */
static bool call_inside(struct guard *guard, void (*fn)(void *arg), void *arg)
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

int xpfo_call(struct xpfo_tenant *tenant, void (*fn)(void *arg), void *arg, struct xpfo_fault *fault)
{
	bool inside = tenant && tenant == xpfo_current(), returned = true;
	int err = fn ? tenant_check(tenant) : fail_null();
	struct guard guard;

	if (fault) {
		fault->kind = XPFO_FAULT_NONE;
		fault->addr = fault->owner = NULL;
		fault->message[0] = '\0';
	}
	if (err || (err = faults_catch()) || (!inside && (err = xpfo_enter(tenant))))
		return err;
	/* fn may leave the tenant, which may then be destroyed. */
	xpfo_tenant_ref(tenant);
	store_relaxed(&tenant->entry.guarded, true);
	if (gate_is_retired(tenant))
		err = fail(ECANCELED, "the tenant is retired");
	else if (!(returned = call_inside(&guard, fn, arg)) && !tenant_check(tenant) && !gate_retire(tenant))
		hold_drop_strays(tenant); /* an over-read may have crossed many holes before it was stopped */
	if (!inside)
		xpfo_leave();
	if (!err && (!returned || fault_freed_twice(tenant, &guard.fault))) {
		if (fault)
			*fault = guard.fault;
		err = fail(EFAULT, "the guarded call touched closed memory or misused the heap");
	}
	xpfo_tenant_unref(tenant);
	return err;
}
