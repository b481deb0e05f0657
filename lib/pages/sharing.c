/* SPDX-License-Identifier: MIT */
/* Further stacks that other threads of their tenant use. */
#include "pages/sharing.h"

#include "os/spare.h"
#include "pages/stack.h"

static int open_stack(const struct xpfo_tenant *tenant, const struct stack *stack)
{
	return os_protect(stack_floor(tenant, stack), tenant->stack_bytes, OS_OPEN, tenant->entry.key);
}

/* The further stacks, if any of them may be shared. */
static struct stack *candidates(const struct xpfo_tenant *tenant)
{
	return tenant->view.shares_stacks ? tenant->memory.stack.next : NULL;
}

struct stack *stack_around(struct xpfo_tenant *tenant, const void *addr)
{
	for (struct stack *stack = tenant->memory.stack.next; stack; stack = stack->next)
		if (stack->state == STACK_BUSY && offset_from(stack_floor(tenant, stack), addr) < tenant->stack_bytes)
			return stack;
	return NULL;
}

static void mark(struct xpfo_tenant *tenant, struct stack *stack)
{
	tenant->view.shares_stacks = true;
	stack->shared = true;
}

void stack_share_own(struct xpfo_tenant *tenant, struct stack *stack)
{
	if (stack != &tenant->memory.stack && !stack->shared)
		mark(tenant, stack);
}

bool stack_share(struct xpfo_tenant *tenant, struct stack *stack)
{
	int err = open_stack(tenant, stack);

	/*
	 * Its call may be ending, and stack_release() clears the mark before it closes the stack. Marked afterwards, a
	 * stack is never both open and unmarked, so it closes with the view at the latest. A failure may open a part.
	 */
	mark(tenant, stack);
	return !err;
}

int shared_stacks_open(struct xpfo_tenant *tenant)
{
	int err = 0;

	for (struct stack *stack = candidates(tenant); stack && !err; stack = stack->next)
		err = stack->shared ? open_stack(tenant, stack) : 0;
	return err;
}

void shared_stacks_close(struct xpfo_tenant *tenant)
{
	bool any = false;

	for (struct stack *stack = candidates(tenant); stack; stack = stack->next) {
		if (!stack->shared)
			continue;
		os_protect_surely(stack_floor(tenant, stack), tenant->stack_bytes, OS_CLOSED, tenant->entry.key);
		stack->shared = stack->state == STACK_BUSY;
		any |= stack->shared;
	}
	store_relaxed(&tenant->view.shares_stacks, any);
}
