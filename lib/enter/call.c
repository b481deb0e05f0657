/* SPDX-License-Identifier: MIT */
/* Guarded calls. */
#include "enter/fault.h"
#include "enter/gate.h"
#include "enter/guard.h"
#include "pages/hold.h"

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
	else if (!(returned = guard_run(&guard, fn, arg)) && !tenant_check(tenant) && !gate_retire(tenant))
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
