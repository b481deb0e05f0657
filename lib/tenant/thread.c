/* SPDX-License-Identifier: MIT */
/* Entering and leaving. */
#include "tenant/thread.h"

#include <stdlib.h>

#include "tenant/gate.h"
#include "tenant/heat.h"
#include "tenant/kmap.h"
#include "tenant/view.h"

THREAD_LOCAL struct thread self;

static pthread_key_t exit_key;

static void at_exit(void *unused)
{
	(void)unused;
	windows_unwind(0);
	xpfo_leave();
	free((void *)self.maps);
	self = (struct thread){0};
}

int thread_watch_exits(void)
{
	return -pthread_key_create(&exit_key, at_exit);
}

void thread_forget(void)
{
	self = (struct thread){.maps = self.maps, .map_room = self.map_room, .host_scope = self.host_scope};
}

void thread_reset_rights(void)
{
	if (self.admitted && self.admitted->key != OS_NO_KEY)
		os_key_allow(self.admitted->key);
	else
		os_keys_deny_all();
}

int thread_admit(struct xpfo_tenant *tenant, uint64_t timeout_ns)
{
	if (unlikely(self.admitted)) {
		if (self.admitted == tenant)
			return 0;
		return fail(EDEADLK, "the thread is inside another tenant, or holds a kmap of one");
	}
	if (unlikely(!self.exit_watched) && !(self.exit_watched = !pthread_setspecific(exit_key, &self)))
		return fail_no_memory();

	int err = gate_enter(tenant, timeout_ns);

	if (err)
		return err;
	self.admitted = tenant;
	if (tenant->key != OS_NO_KEY)
		os_key_allow(tenant->key);
	return 0;
}

void thread_depart(void)
{
	struct xpfo_tenant *tenant = self.admitted;

	if (self.tenant || self.map_count)
		return;
	/* The rights go first: the key may be another tenant's as soon as the gate is left. */
	if (tenant->key != OS_NO_KEY)
		os_key_deny(tenant->key);
	self.admitted = NULL;
	gate_leave(tenant);
}

static int enter(struct xpfo_tenant *tenant, uint64_t timeout_ns)
{
	int err = tenant_check(tenant);

	if (err)
		return err;
	if (unlikely(self.tenant))
		return fail(EALREADY, "the thread is already inside a tenant");
	flush_context_switch();
	if ((err = thread_admit(tenant, timeout_ns)))
		return err;
	if (unlikely(err = view_enter(tenant))) {
		thread_depart();
		return err;
	}
	self.tenant = tenant;
	add_relaxed(&tenant->events.enters, 1);
	heat_touch(tenant);
	return 0;
}

static void leave(void)
{
	struct xpfo_tenant *tenant = self.tenant;
	int saved = errno;

	flush_context_switch();
	if (likely(tenant)) {
		if (self.cache)
			tenant->heap->ops->detach(tenant->heap);
		self.tenant = NULL;
		view_leave(tenant);
		thread_depart();
	} else {
		thread_reset_rights();
	}
	errno = saved;
}

int xpfo_enter(struct xpfo_tenant *tenant)
{
	return enter(tenant, XPFO_FOREVER);
}

int xpfo_enter_timed(struct xpfo_tenant *tenant, unsigned long long timeout_ns)
{
	return enter(tenant, timeout_ns);
}

void xpfo_leave(void)
{
	leave();
}

int xpfo_switch(struct xpfo_tenant *tenant)
{
	/* Between leaving a tenant and entering it again, nothing else would keep its handle valid. */
	struct xpfo_tenant *same = tenant == self.tenant ? xpfo_tenant_ref(tenant) : NULL;

	leave();

	int err = tenant ? enter(tenant, XPFO_FOREVER) : 0;

	if (same)
		xpfo_tenant_unref(same);
	return err;
}

struct xpfo_tenant *xpfo_current(void)
{
	return self.tenant;
}
