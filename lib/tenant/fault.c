/* SPDX-License-Identifier: MIT */
/* Fault reports, and calls that survive a violation. */
#include "tenant/fault.h"

#include <setjmp.h>
#include <stdlib.h>
#include <xpfo/fault.h>

#include "frame/directory.h"
#include "frame/grace.h"
#include "os/process.h"
#include "os/signal.h"
#include "tenant/gate.h"
#include "tenant/kmap.h"
#include "tenant/thread.h"

struct guard {
	sigjmp_buf back;
	struct xpfo_fault fault; /* the caller's own may be out of a signal handler's reach */
};

/* What an OWNER_GONE address was. In an extent that is still in use, it was a given page. */
static const char *gone(const struct location *at)
{
	return at->extent && at->extent->tenant != OWNER_GONE
	               ? "a given page of a destroyed tenant, or one that was freed,"
	               : "memory of a destroyed tenant";
}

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

static void describe(struct xpfo_fault *fault, enum xpfo_fault_kind kind, const void *addr, struct xpfo_tenant *owner,
                     const struct line *line)
{
	_Static_assert(sizeof(fault->message) == sizeof(line->text), "a message holds a line");
	*fault = (struct xpfo_fault){.kind = kind, .addr = addr, .owner = owner};
	memcpy(fault->message, line->text, line->len);
}

/* Jumps back to the innermost guarded call, if there is one; else reports. */
static void contain_or_report(enum xpfo_fault_kind kind, const void *addr, struct xpfo_tenant *owner,
                              const struct line *line)
{
	struct guard *guard = thread_is_fresh() ? self.guard : NULL;

	if (!guard) {
		os_report(line);
		return;
	}
	describe(&guard->fault, kind, addr, owner, line);
	siglongjmp(guard->back, 1);
}

void heap_misuse(const char *call, const void *ptr, struct xpfo_tenant *tenant, const char *cause)
{
	struct line line = {0};
	struct location at = {0};
	atomic_size_t *section = grace_enter();
	bool ours = os_generation() && directory_find(ptr, &at) && !at.in_host_view;
	struct xpfo_tenant *owner = ours && is_tenant(at.owner) ? at.owner : NULL;

	begin_line(&line, call, ptr, tenant);
	if (owner && owner != tenant) {
		line_add(&line, tenant ? "cross-tenant pointer, to memory of " : "the caller is outside its owner, ");
		add_tenant(&line, owner);
	} else if (ours && at.owner == OWNER_GONE) {
		line_add(&line, "stale pointer, to ");
		line_add(&line, gone(&at));
	} else {
		line_add(&line, owner ? cause : "wild pointer, to no tenant's memory");
	}
	grace_exit(section);
	contain_or_report(XPFO_FAULT_MISUSE, ptr, owner, &line);
	abort();
}

static struct line freed_twice_line(const struct xpfo_tenant *tenant, const void *ptr)
{
	struct line line = {0};

	begin_line(&line, "free", ptr, tenant);
	line_add(&line, "double free: two threads freed one block at once");
	return line;
}

void heap_misused_earlier(struct xpfo_tenant *tenant, const void *ptr)
{
	if (!load_relaxed(&tenant->guarded))
		die(freed_twice_line(tenant, ptr).text);
	tenant->freed_twice = ptr;
	gate_retire(tenant);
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
	if (at->owner == OWNER_GONE)
		return " is closed";
	if (at->in_host_view)
		return " is revoked from the host view";
	if (at->owner == OWNER_HOST)
		return " is closed in the tenant view";
	if (!is_tenant(at->owner))
		return " is closed";
	if (write && at->owner->open && is_write_protected(at->owner, addr))
		return " is write-protected";
	if (at->owner != xpfo_current())
		return " is closed, as this thread has not entered it";
	return at->owner->key == OS_NO_KEY ? " is closed, as it is not allocated"
	                                   : " is closed, as it is not allocated or a signal handler is running";
}

static bool on_fault(const void *addr, bool write)
{
	struct line line = {0};
	struct location at;

	/* A child that has not yet claimed the library has no pool. */
	if (!os_generation())
		return false;

	atomic_size_t *section = grace_enter();
	bool ours = directory_find(addr, &at);

	if (ours) {
		begin_line(&line, write ? "write" : "read", addr, xpfo_current());
		if (is_tenant(at.owner)) {
			line_add(&line, "memory of ");
			add_tenant(&line, at.owner);
		} else if (at.owner == OWNER_GONE) {
			line_add(&line, gone(&at));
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
	if (likely(os_catches_faults()))
		return 0;

	int err = process_set_up();

	return err ? err : os_catch_faults(on_fault);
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

/* The thread is inside the tenant. Returns whether fn returned. */
static bool call_inside(struct guard *guard, void (*fn)(void *arg), void *arg)
{
	struct thread before = self;
	struct os_thread_state state;

	os_guard_begin(&state);

	bool returned = run_guarded(guard, fn, arg);

	/* fn may have forked, and this may be the child. */
	thread_refresh();
	self.guard = self.generation == before.generation ? before.guard : NULL;
	if (likely(returned)) {
		os_guard_end(&state);
		return true;
	}
	os_guard_recover(&state);
	thread_reset_rights();
	windows_unwind(before.map_count);
	self.host_scope = before.host_scope;
	return false;
}

static bool freed_twice(struct xpfo_tenant *tenant, struct xpfo_fault *fault)
{
	const void *block = tenant->freed_twice;

	if (likely(!block))
		return false;

	struct line line = freed_twice_line(tenant, block);

	describe(fault, XPFO_FAULT_MISUSE, block, tenant, &line);
	return true;
}

int xpfo_call(struct xpfo_tenant *tenant, void (*fn)(void *arg), void *arg, struct xpfo_fault *fault)
{
	bool inside = tenant && tenant == xpfo_current(), returned = true;
	int err = fn ? xpfo_fault_handler_install() : fail_null();
	struct guard guard;

	if (fault) {
		fault->kind = XPFO_FAULT_NONE;
		fault->addr = fault->owner = NULL;
		fault->message[0] = '\0';
	}
	if (err || (!inside && (err = xpfo_enter(tenant))))
		return err;
	/* fn may leave the tenant, which may then be destroyed. */
	xpfo_tenant_ref(tenant);
	store_relaxed(&tenant->guarded, true);
	if (gate_is_retired(tenant))
		err = fail(ECANCELED, "the tenant is retired");
	else if (!(returned = call_inside(&guard, fn, arg)))
		gate_retire(tenant);
	if (!inside)
		xpfo_leave();
	if (!err && (!returned || freed_twice(tenant, &guard.fault))) {
		if (fault)
			*fault = guard.fault;
		err = fail(EFAULT, "the guarded call touched closed memory or misused the heap");
	}
	xpfo_tenant_unref(tenant);
	return err;
}
