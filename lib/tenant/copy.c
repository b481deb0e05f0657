/* SPDX-License-Identifier: MIT */
/* Copies through the pool's file. A lock is held throughout, so that no frame changes owner under a copy. */
#include "tenant/area.h"

/* A longer copy holds only upkeep: a thread that is leaving needs the lock, and other tenants wait for that thread. */
#define SHORT_COPY (64 * KIB)

static int copy(struct xpfo_tenant *tenant, const void *addr, void *buffer, size_t len, bool to_tenant)
{
	bool is_short = len <= SHORT_COPY;
	struct piece piece;
	int err = is_short ? tenant_lock(tenant) : tenant_lock_all(tenant);

	if (err)
		return err;
	if (len && !piece_find(tenant, addr, len, PAGE_OWNED, &piece))
		err = fail(EFAULT, "the tenant does not own the whole range");
	else if (len && to_tenant && piece_count(piece, PAGE_PROTECTED))
		err = fail(EFAULT, "a page of the range is write-protected");
	if (!is_short)
		tenant_unlock(tenant);
	if (len && !err) {
		const struct os_file *file = run_file(piece.run);
		size_t offset = offset_from(file->view, addr);

		err = to_tenant ? os_file_write(file, offset, buffer, len) : os_file_read(file, offset, buffer, len);
	}
	pthread_mutex_unlock(is_short ? &tenant->lock : &tenant->upkeep);
	if (!err)
		tools_check_buffer(buffer, len, !to_tenant);
	return err;
}

int xpfo_copy_from(struct xpfo_tenant *tenant, void *dst, const void *addr, size_t len)
{
	return copy(tenant, addr, dst, len, false);
}

int xpfo_copy_to(struct xpfo_tenant *tenant, void *addr, const void *src, size_t len)
{
	int err = copy(tenant, addr, (void *)src, len, true);

	if (!err)
		tools_defined(addr, len);
	return err;
}
