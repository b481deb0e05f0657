/* SPDX-License-Identifier: MIT */
/* Entering and leaving. */
#include "tenant/thread.h"

#include <stdlib.h>

#include "tenant/gate.h"
#include "tenant/heat.h"
#include "tenant/kmap.h"
#include "tenant/view.h"

THREAD_LOCAL struct thread self;

/*
 * The program's destructors may free the tenant's blocks, so a thread that exits inside stays for two rounds of them.
 * It leaves in the third, as sanitizers end a thread in the fourth and last.
 */
#define EXIT_ROUNDS 2

static pthread_key_t exit_key;
static bool has_exit_key;
static atomic_size_t users;

void thread_leave_if_exiting(void)
{
	if (likely(!self.exit_rounds) || !thread_is_fresh())
		return;
	self.exit_rounds = 0;
	windows_unwind(0);
	xpfo_leave();
}

static void at_exit(void *unused)
{
	(void)unused;
	thread_refresh();
	self.guard = NULL;
	if (self.admitted && self.exit_rounds++ < EXIT_ROUNDS && !pthread_setspecific(exit_key, &self))
		return;
	self.exit_rounds = 1;
	thread_leave_if_exiting();
	free((void *)self.maps);
	sub_relaxed(&users, self.registered);
	self = (struct thread){.generation = self.generation};
}

int threads_watch_exits(void)
{
	os_setup_lock();

	bool watching = has_exit_key = has_exit_key || !pthread_key_create(&exit_key, at_exit);

	os_setup_unlock();
	return watching ? 0 : fail(EAGAIN, "the process is out of thread-specific keys");
}

void threads_forget(void)
{
	users = 0;
}

void thread_start_afresh(void)
{
	os_notice_child();
	self = (struct thread){.generation = os_generation(),
	                       .maps = self.maps,
	                       .map_room = self.map_room,
	                       .host_scope = self.host_scope};
}

int thread_register(void)
{
	thread_refresh();
	if (likely(self.registered))
		return 0;
	if (pthread_setspecific(exit_key, &self))
		return fail_no_memory();
	self.registered = true;
	add_relaxed(&users, 1);
	return 0;
}

bool threads_have_user(void)
{
	return load_relaxed(&users);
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
	int err = thread_register();

	if (err)
		return err;
	if (unlikely(self.admitted)) {
		if (self.admitted == tenant)
			return 0;
		return fail(EDEADLK, "the thread is inside another tenant, or holds a kmap of one");
	}
	if ((err = gate_enter(tenant, timeout_ns)))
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
	thread_refresh();
	thread_leave_if_exiting();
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
	thread_refresh();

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
	struct xpfo_tenant *same = tenant == xpfo_current() ? xpfo_tenant_ref(tenant) : NULL;

	leave();

	int err = tenant ? enter(tenant, XPFO_FOREVER) : 0;

	if (same)
		xpfo_tenant_unref(same);
	return err;
}

struct xpfo_tenant *xpfo_current(void)
{
	return thread_is_fresh() ? self.tenant : NULL;
}
