/* SPDX-License-Identifier: MIT */
/* Copies through the pool's file. The lock is held throughout, so that no frame changes owner under a copy. */
#include "os/tools.h"
#include "tenant/area.h"

/* Returns 0 with the tenant locked. */
static int lock_range(struct xpfo_tenant *tenant, const void *addr, size_t len, struct piece *piece)
{
	int err = tenant_lock(tenant);

	if (err || !len || piece_find(tenant, addr, len, PAGE_OWNED, piece))
		return err;
	tenant_unlock(tenant);
	return fail(EFAULT, "the tenant does not own the whole range");
}

int xpfo_copy_from(struct xpfo_tenant *tenant, void *dst, const void *addr, size_t len)
{
	struct piece piece;
	int err = lock_range(tenant, addr, len, &piece);

	if (err)
		return err;
	if (len)
		err = os_file_read(run_file(piece.run), offset_from(run_file(piece.run)->view, addr), dst, len);
	tenant_unlock(tenant);
	if (!err)
		tools_check_buffer(dst, len, true);
	return err;
}

int xpfo_copy_to(struct xpfo_tenant *tenant, void *addr, const void *src, size_t len)
{
	struct piece piece;
	int err = lock_range(tenant, addr, len, &piece);

	if (err)
		return err;
	if (len && piece_count(piece, PAGE_PROTECTED))
		err = fail(EFAULT, "a page of the range is write-protected");
	else if (len)
		err = os_file_write(run_file(piece.run), offset_from(run_file(piece.run)->view, addr), src, len);
	tenant_unlock(tenant);
	if (err)
		return err;
	tools_check_buffer(src, len, false);
	tools_defined(addr, len);
	return 0;
}
