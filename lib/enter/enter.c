/* SPDX-License-Identifier: MIT */
/* Entering and leaving. */
#include "enter/enter.h"

#include "enter/fault.h"
#include "enter/gate.h"
#include "enter/kmap.h"
#include "enter/thread.h"
#include "pages/view.h"
#include "tenant/heat.h"

/*
 * The program's destructors may free the tenant's blocks, so a thread that exits inside stays for two rounds of them.
 * It leaves in the third, as sanitizers end a thread in the fourth and last.
 */
#define EXIT_ROUNDS 2

/* This outlasts the thread's record, as a destructor may enter again after that. */
static THREAD_LOCAL unsigned rounds_seen;

const struct escort *escort;

void thread_leave_if_exiting(void)
{
	if (likely(!self.exiting) || !thread_is_fresh())
		return;
	self.exiting = false;
	windows_unwind(0);
	xpfo_leave();
}

void thread_at_exit(void *unused)
{
	(void)unused;
	thread_refresh();
	self.guard = NULL;
	self.lease = NULL;
	self.exiting = true;
	if (self.admitted && rounds_seen++ < EXIT_ROUNDS && thread_call_again_at_exit())
		return;
	rounds_seen = EXIT_ROUNDS;
	thread_leave_if_exiting();
	thread_unregister();
}

static NOINLINE int open_with_others_closed(struct xpfo_tenant *tenant)
{
	gate_close_empty();
	return view_enter(tenant);
}

static int enter(struct xpfo_tenant *tenant, uint64_t timeout_ns, bool expected)
{
	int err = tenant_check(tenant);

	if (err)
		return err;
	thread_refresh();
	thread_leave_if_exiting();
	if (unlikely(self.tenant))
		return fail(EALREADY, "the thread is already inside a tenant");
	if (escort)
		escort->before_entering();
	flush_context_switch();
	if ((err = thread_admit(tenant, timeout_ns, expected)))
		return err;
	if (unlikely(err = view_enter(tenant)) &&
	    (isolation != XPFO_ISOLATE_THREADS || (err = open_with_others_closed(tenant)))) {
		thread_depart();
		return err;
	}
	self.tenant = tenant;
	add_relaxed(&tenant->events.enters, 1);
	heat_touch(tenant);
	if (escort)
		escort->after_entering();
	return 0;
}

static void leave(void)
{
	thread_refresh();

	struct xpfo_tenant *tenant = self.tenant;
	int saved = errno;

	flush_context_switch();
	if (likely(tenant)) {
		if (escort)
			escort->before_leaving();
		if (self.cache)
			tenant->heap->ops->detach(tenant->heap);
		self.tenant = NULL;
		view_leave(tenant);
		thread_depart();
	} else {
		/* A thread that has never used the library looks fresh in a child too. */
		os_notice_child();
		thread_reset_rights();
	}
	errno = saved;
}

int xpfo_enter(struct xpfo_tenant *tenant)
{
	return enter(tenant, XPFO_FOREVER, false);
}

int xpfo_enter_timed(struct xpfo_tenant *tenant, unsigned long long timeout_ns)
{
	return enter(tenant, timeout_ns, false);
}

int enter_again(struct xpfo_tenant *tenant)
{
	return enter(tenant, XPFO_FOREVER, true);
}

void xpfo_leave(void)
{
	if (unlikely(self.lease) && thread_is_fresh())
		call_misuse("xpfo_leave", ON_ITS_STACK);
	leave();
}

int enter_instead(struct xpfo_tenant *tenant)
{
	/* Between leaving a tenant and entering it again, nothing else would keep its handle valid. */
	struct xpfo_tenant *same = tenant == xpfo_current() ? xpfo_tenant_ref(tenant) : NULL;

	leave();

	int err = tenant ? enter(tenant, XPFO_FOREVER, false) : 0;

	if (same)
		xpfo_tenant_unref(same);
	return err;
}

struct xpfo_tenant *xpfo_current(void)
{
	return thread_tenant();
}
