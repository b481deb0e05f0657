/* SPDX-License-Identifier: MIT */
/* Further stacks that other threads of their tenant use. */
#include "pages/sharing.h"

#include "os/spare.h"
#include "pages/stack.h"

static int open_stack(const struct xpfo_tenant *tenant, const struct stack *stack)
{
	return os_protect(stack_floor(tenant, stack), tenant->stack_bytes, OS_OPEN, tenant->entry.key);
}

/* The further stacks, if any of them may have been shared. */
static struct stack *candidates(const struct xpfo_tenant *tenant)
{
	return tenant->view.shares_stacks ? tenant->memory.stack.next : NULL;
}

bool stack_share(struct xpfo_tenant *tenant, const void *addr)
{
	for (struct stack *stack = tenant->memory.stack.next; stack; stack = stack->next) {
		if (stack->state != STACK_BUSY || offset_from(stack_floor(tenant, stack), addr) >= tenant->stack_bytes)
			continue;
		tenant->view.shares_stacks = true;
		stack->shared = true;
		return !open_stack(tenant, stack);
	}
	return false;
}

int shared_stacks_open(struct xpfo_tenant *tenant)
{
	int err = 0;

	for (struct stack *stack = candidates(tenant); stack && !err; stack = stack->next)
		err = stack->shared ? open_stack(tenant, stack) : 0;
	return err;
}

/* It closes all of them, as a stack may have been opened just after its call ended. */
void shared_stacks_close(struct xpfo_tenant *tenant)
{
	for (struct stack *stack = candidates(tenant); stack; stack = stack->next)
		os_protect_surely(stack_floor(tenant, stack), tenant->stack_bytes, OS_CLOSED, tenant->entry.key);
}
