/* SPDX-License-Identifier: MIT */
/* The threads that use the library, and their way through the gate. */
#include "enter/thread.h"

#include "enter/gate.h"
#include "enter/stall.h"
#include "os/altstack.h"
#include "os/timer.h"
#include "util/memory.h"

static pthread_key_t exit_key;
static bool has_exit_key;
static atomic_size_t users;

int threads_watch_exits(void (*at_exit)(void *unused))
{
	os_setup_lock();

	bool watching = has_exit_key = has_exit_key || !pthread_key_create(&exit_key, at_exit);

	os_setup_unlock();
	return watching ? 0 : fail(EAGAIN, "the process is out of thread-specific keys");
}

void threads_forget(void)
{
	users = 0;
	visitors_forget();
}

static NOINLINE int register_anew(void)
{
	struct visitor *visitor = own_calloc(1, sizeof(*visitor));

	if (!visitor || pthread_setspecific(exit_key, &self)) {
		own_free(visitor);
		return fail_no_memory();
	}
	visitor->thread = os_thread_id();
	gate_lock();
	visitors_add(visitor);
	gate_unlock();
	self.visitor = visitor;
	add_relaxed(&users, 1);
	return 0;
}

int thread_register(void)
{
	thread_refresh();
	return likely(self.visitor) ? 0 : register_anew();
}

bool threads_have_user(void)
{
	return load_relaxed(&users);
}

bool thread_call_again_at_exit(void)
{
	return !pthread_setspecific(exit_key, &self);
}

void thread_unregister(void)
{
	own_free((void *)self.maps);
	own_free(self.cleanups);
	os_altstack_free();
	os_timer_free();
	if (self.visitor) {
		gate_lock();
		list_remove(&self.visitor->link);
		gate_unlock();
		own_free(self.visitor);
		sub_relaxed(&users, 1);
	}
	self = (struct thread){.generation = self.generation};
}

void thread_reset_rights(void)
{
	if (self.admitted && self.admitted->entry.key != OS_NO_KEY)
		os_key_allow(self.admitted->entry.key);
	else
		os_keys_deny_all();
}

static void begin_visit(struct xpfo_tenant *tenant)
{
	self.admitted = tenant;
	visit_begins(self.visitor, tenant);
	if (tenant->entry.key != OS_NO_KEY)
		os_key_allow(tenant->entry.key);
}

int thread_admit(struct xpfo_tenant *tenant, uint64_t timeout_ns, bool expected)
{
	int err = thread_register();

	if (err)
		return err;
	if (unlikely(self.admitted)) {
		if (self.admitted == tenant)
			return 0;
		return fail(EDEADLK, "the thread is inside another tenant, or holds a kmap of one");
	}
	if (unlikely(self.reporting))
		return fail(EDEADLK, "on_stall can neither enter nor map a tenant");
	if ((err = gate_enter(tenant, timeout_ns, expected)))
		return err;
	begin_visit(tenant);
	return 0;
}

int thread_admit_beside(struct xpfo_tenant *tenant)
{
	int err = thread_register();

	if (err)
		return err;
	gate_enter_beside(tenant);
	begin_visit(tenant);
	return 0;
}

void thread_depart(void)
{
	struct xpfo_tenant *tenant = self.admitted;

	if (self.tenant || self.map_count)
		return;
	/* The rights go first: the key may be another tenant's as soon as the gate is left. */
	if (tenant->entry.key != OS_NO_KEY)
		os_key_deny(tenant->entry.key);
	self.admitted = NULL;
	visit_ends(self.visitor);
	gate_leave(tenant);
}
