/* SPDX-License-Identifier: MIT */
/* Marking a tenant as hot, and waiting until it is. */
#include "pages/huge.h"

/* Has the keeper take a fresh look. */
static int ask_keeper(struct xpfo_tenant *tenant)
{
	tenant->tuning.surveyed = 0;
	tenant->tuning.no_room = false;
	return keeper_kick(tenant) ? 0 : fail_no_thread();
}

int xpfo_tenant_set_hot(struct xpfo_tenant *tenant, bool hot)
{
	int err = tenant_lock(tenant);

	if (err)
		return err;
	/* The keeper needs this lock to rank the tenant, and so sees the mark. */
	if (!hot || !(err = ask_keeper(tenant)))
		tenant->tuning.marked_hot = hot;
	tenant_unlock(tenant);
	return err;
}

/* 0 if the tenant has all that it can use, 1 if it may yet, or -errno. */
static int check_hot(struct xpfo_tenant *tenant, bool first_time)
{
	struct block block = {0};
	int result = tenant_lock_all(tenant);

	if (result)
		return result;
	if (!tenant->tuning.marked_hot)
		result = fail(EINVAL, "the tenant is not marked hot");
	else if (tenant->view.apart && !tenant->view.needs_split && !huge_next_block(tenant, &block))
		result = 0;
	else if (!first_time && tenant->tuning.no_room)
		result = fail(ENOSPC, "hot_bytes, hot_tenants or the pool's cap leaves no room for another hot tenant");
	else if ((!first_time && tenant->watched) || !(result = ask_keeper(tenant)))
		result = 1;
	tenant_unlock_all(tenant);
	return result;
}

int xpfo_tenant_wait_hot(struct xpfo_tenant *tenant, unsigned long long timeout_ns)
{
	uint64_t deadline = os_deadline(timeout_ns), delay = 0;
	int result = tenant_check(tenant);

	if (result)
		return result;
	xpfo_tenant_ref(tenant);
	while ((result = check_hot(tenant, !delay)) > 0 && os_poll_again(&delay, deadline))
		;
	xpfo_tenant_unref(tenant);
	return result > 0 ? fail(ETIMEDOUT, "the tenant was not hot after timeout_ns") : result;
}
