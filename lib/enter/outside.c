/* SPDX-License-Identifier: MIT */
/* Stepping out of a tenant to wait, and back in. */
#include <string.h>

#include "enter/enter.h"
#include "enter/gate.h"
#include "enter/guard.h"
#include "enter/kmap.h"
#include "tenant/self.h"
#include "util/memory.h"

/* Other tenants may have the mappings that it takes to open this one, and return them as their threads leave. */
#define WAIT_FOR_MAPPINGS_NS NS_PER_SEC

struct outing {
	void (*fn)(void *arg);
	void *arg, *copy;
	size_t len;
	struct xpfo_tenant *tenant;
	struct guard *guard; /* of the call that it is part of */
	bool out;
	int err;
};

static void come_back(struct outing *outing)
{
	int saved = errno;

	outing->out = false;
	/* fn may have forked, and this may be the child. */
	if ((outing->err = tenant_check(outing->tenant)))
		return;
	/* It may also have entered or mapped another tenant, and been cut short there. */
	if (self.tenant)
		xpfo_leave();
	if (self.admitted != outing->tenant)
		windows_unwind(0);
	for (uint64_t delay = 0, deadline = 0; (outing->err = enter_again(outing->tenant));) {
		deadline = deadline ? deadline : os_deadline(WAIT_FOR_MAPPINGS_NS);
		if (!os_poll_again(&delay, deadline))
			break;
	}
	gate_expect(outing->tenant, false);
	errno = saved;
}

/* Any of this may fault, the copies included. */
static void go(void *arg)
{
	struct outing *outing = arg;

	if (outing->len)
		memcpy(outing->copy, outing->arg, outing->len);
	gate_expect(outing->tenant, true);
	outing->out = true;
	xpfo_leave();
	outing->fn(outing->len ? outing->copy : outing->arg);
	come_back(outing);
	if (outing->len && !outing->err)
		memcpy(outing->arg, outing->copy, outing->len);
}

/* This runs after a cancellation too, so that the handlers and destructors further up find their tenant open. */
static void finish(void *arg)
{
	struct outing *outing = arg;

	if (thread_is_fresh() && !tenant_check(outing->tenant))
		self.guard = outing->guard;
	if (outing->out)
		come_back(outing);
	if (outing->copy)
		explicit_bzero(outing->copy, outing->len);
	own_free(outing->copy);
}

/* A fault stops here first, as a jump past this frame would skip finish(). */
static NOINLINE void go_guarded(struct outing *outing, bool *abandoned)
{
	struct guard guard;

	if ((*abandoned = !guard_run(&guard, go, outing)))
		outing->guard->fault = guard.fault;
}

static NOINLINE void go_and_finish(struct outing *outing, bool *abandoned)
{
	pthread_cleanup_push(finish, outing);
	if (outing->guard)
		go_guarded(outing, abandoned);
	else
		go(outing);
	pthread_cleanup_pop(1);
}

int xpfo_outside(void (*fn)(void *arg), void *arg, size_t len)
{
	struct outing outing = {.fn = fn, .arg = arg, .len = len, .tenant = thread_tenant()};
	bool abandoned = false;

	if (!fn || (len && !arg))
		return fail_null();
	if (!outing.tenant) {
		fn(arg);
		return 0;
	}
	if (len && !(outing.copy = own_malloc(len)))
		return fail_no_memory();
	outing.guard = self.guard;
	go_and_finish(&outing, &abandoned);
	if (unlikely(abandoned))
		guard_abandon();
	return outing.err;
}
