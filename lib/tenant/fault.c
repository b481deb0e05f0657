/* SPDX-License-Identifier: MIT */
/* Fault reports, and calls that survive a violation. */
#include "tenant/fault.h"

#include <setjmp.h>
#include <stdlib.h>
#include <xpfo/fault.h>

#include "frame/directory.h"
#include "frame/grace.h"
#include "os/signal.h"
#include "tenant/gate.h"
#include "tenant/kmap.h"
#include "tenant/thread.h"

struct guard {
	sigjmp_buf back;
	struct xpfo_fault fault; /* the caller's own may be out of a signal handler's reach */
};

static void add_tenant(struct line *line, const struct xpfo_tenant *tenant)
{
	line_add(line, tenant ? "tenant " : "no tenant");
	if (tenant)
		line_add_quoted(line, tenant->name);
}

static void begin_line(struct line *line, const char *action, const void *addr, const struct xpfo_tenant *in)
{
	line_add(line, action);
	line_add(line, " of ");
	line_add_address(line, addr);
	line_add(line, " in ");
	add_tenant(line, in);
	line_add(line, ": ");
}

/* Jumps back to the innermost guarded call, if there is one; else reports. */
static void contain_or_report(enum xpfo_fault_kind kind, const void *addr, struct xpfo_tenant *owner,
                              const struct line *line)
{
	struct guard *guard = self.guard;

	_Static_assert(sizeof(guard->fault.message) == sizeof(line->text), "a message holds a line");
	if (!guard) {
		os_report(line);
		return;
	}
	guard->fault = (struct xpfo_fault){.kind = kind, .addr = addr, .owner = owner};
	memcpy(guard->fault.message, line->text, line->len);
	siglongjmp(guard->back, 1);
}

void heap_misuse(const char *call, const void *ptr, struct xpfo_tenant *tenant, const char *cause)
{
	struct line line = {0};
	atomic_size_t *section = grace_enter();
	struct xpfo_tenant *owner = xpfo_owner(ptr);

	begin_line(&line, call, ptr, tenant);
	if (owner && owner != tenant) {
		line_add(&line, tenant ? "cross-tenant pointer, to memory of " : "the caller is outside its owner, ");
		add_tenant(&line, owner);
	} else {
		line_add(&line, owner ? cause : "wild pointer, to no tenant's memory");
	}
	grace_exit(section);
	contain_or_report(XPFO_FAULT_MISUSE, ptr, owner, &line);
	abort();
}

/* Only tries the lock: the thread that faulted may hold it. */
static bool is_write_protected(struct xpfo_tenant *owner, const void *addr)
{
	struct piece piece;

	for (unsigned tries = 0; tries < 1000; tries++) {
		if (pthread_mutex_trylock(&owner->lock))
			continue;

		bool found = piece_find(owner, addr, 1, PAGE_PROTECTED, &piece);

		tenant_unlock(owner);
		return found;
	}
	return false;
}

static const char *why_closed(const struct location *at, const void *addr, bool write)
{
	if (at->in_host_view)
		return " is revoked from the host view";
	if (at->owner == OWNER_HOST)
		return " is closed in the tenant view";
	if (!is_tenant(at->owner))
		return " is closed";
	if (write && at->owner->open && is_write_protected(at->owner, addr))
		return " is write-protected";
	if (at->owner != self.tenant)
		return " is closed, as this thread has not entered it";
	return at->owner->key == OS_NO_KEY ? " is closed, as it is not allocated"
	                                   : " is closed, as it is not allocated or a signal handler is running";
}

static bool on_fault(const void *addr, bool write)
{
	struct line line = {0};
	struct location at;
	atomic_size_t *section = grace_enter();
	bool ours = directory_find(addr, &at);

	if (ours) {
		begin_line(&line, write ? "write" : "read", addr, self.tenant);
		if (is_tenant(at.owner)) {
			line_add(&line, "memory of ");
			add_tenant(&line, at.owner);
		} else {
			line_add(&line, at.owner == OWNER_HOST ? "memory of the host" : "free memory");
		}
		line_add(&line, why_closed(&at, addr, write));
	}
	grace_exit(section);
	if (ours)
		contain_or_report(write ? XPFO_FAULT_WRITE : XPFO_FAULT_READ, addr,
		                  is_tenant(at.owner) ? at.owner : NULL, &line);
	return ours;
}

int xpfo_fault_handler_install(void)
{
	return os_catch_faults(on_fault);
}

/* Returns whether fn did. The jump lands in a frame of its own, so that no live variable can be clobbered. */
static NOINLINE bool run_guarded(struct guard *guard, void (*fn)(void *arg), void *arg)
{
	if (sigsetjmp(guard->back, 0))
		return false;
	self.guard = guard;
	fn(arg);
	return true;
}

int xpfo_call(struct xpfo_tenant *tenant, void (*fn)(void *arg), void *arg, struct xpfo_fault *fault)
{
	bool inside = tenant && tenant == self.tenant;
	int err = fn ? os_catch_faults(on_fault) : fail_null();

	if (fault) {
		fault->kind = XPFO_FAULT_NONE;
		fault->addr = fault->owner = NULL;
		fault->message[0] = '\0';
	}
	if (err || (!inside && (err = xpfo_enter(tenant))))
		return err;

	struct thread before = self;
	struct os_rights rights;
	struct guard guard;

	/* fn may leave the tenant, which may then be destroyed. */
	xpfo_tenant_ref(tenant);
	os_rights_save(&rights);
	if (gate_is_retired(tenant)) {
		err = fail(ECANCELED, "the tenant is retired");
	} else if (!run_guarded(&guard, fn, arg)) {
		os_rights_restore(&rights);
		thread_reset_rights();
		windows_unwind(before.map_count);
		self.host_scope = before.host_scope;
		self.guard = before.guard;
		gate_retire(tenant);
		if (fault)
			*fault = guard.fault;
		err = fail(EFAULT, "the guarded call touched closed memory or misused the heap");
	}
	self.guard = before.guard;
	if (!inside)
		xpfo_leave();
	xpfo_tenant_unref(tenant);
	return err;
}
