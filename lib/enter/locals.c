/* SPDX-License-Identifier: MIT */
/* Letting the threads of one tenant use each other's locals: see pages/sharing.h. */
#include "enter/locals.h"

#include <xpfo/fault.h>

#include "enter/private.h"
#include "frame/directory.h"
#include "pages/sharing.h"

/* The further stack of another thread of the current tenant that holds addr, or NULL. */
static struct stack *others_stack(const void *addr)
{
	struct xpfo_tenant *tenant = thread_tenant();
	struct location at;

	if (!tenant || !tenant->memory.stack.next || private_holds(self.lease, addr))
		return NULL;
	/* A stack lies before its extent. Ruling out the rest first spares a walk over every stack. */
	return directory_peek(addr, &at) && at.owner == tenant && !at.extent ? stack_around(tenant, addr) : NULL;
}

/* The thread may hold the tenant's lock. If the stack closes again, the access only faults again. */
bool locals_open_after_fault(const void *addr)
{
	struct stack *stack = others_stack(addr);

	return stack && stack_share(self.tenant, stack);
}

void xpfo_locals_offer(void)
{
	if (self.lease && thread_tenant())
		stack_share_own(self.tenant, self.lease->stack);
}

void xpfo_locals_reach(const void *addr)
{
	struct stack *stack = others_stack(addr);

	if (!stack)
		return;
	tenant_relock(self.tenant);
	/* After a failure, the caller's system call reports EFAULT. */
	stack_share(self.tenant, stack);
	tenant_unlock(self.tenant);
}
