/* SPDX-License-Identifier: MIT */
/* Write-protection: with userfaultfd, whose unprotect needs no shootdown, or else with mprotect. */
#include "pages/protect.h"

#include "os/uffd.h"
#include "pages/ledger.h"
#include "pages/view.h"

/*
 * Registering splits the mapping and rules out huge pages. Doing it by the block keeps the mappings few, and costs
 * only the blocks that a protected page breaks up anyway.
 */
static int register_blocks(struct xpfo_tenant *tenant, struct piece piece)
{
	struct piece part, whole = piece.area ? area_piece(piece.area, 0, piece.area->reach)
	                                      : piece_of_gift(*ranges_find(&tenant->memory.gifts, run_view(piece.run)));
	size_t first = max(round_down(piece.run.first, BLOCK_PAGES), whole.run.first);
	size_t end = min(round_up(piece.run.first + piece.run.n, BLOCK_PAGES), whole.run.first + whole.run.n);

	for (struct piece rest = piece_part(whole, first - whole.run.first, end - first);
	     piece_next(&rest, PAGE_AWAY | PAGE_REGISTERED, &part);) {
		if (*part.flags & (PAGE_AWAY | PAGE_REGISTERED))
			continue;

		int err = os_uffd_register(&tenant->pool->uffd, run_view(part.run), run_len(part.run));

		if (err)
			return err;
		piece_change(part, 0, PAGE_REGISTERED);
	}
	return 0;
}

/* After a failure, which may have changed some pages, makes the kernel agree with the flags again. */
static void undo_uffd(const struct os_fd *uffd, struct piece piece)
{
	struct piece part;

	while (piece_next(&piece, PAGE_PROTECTED, &part))
		os_uffd_protect_surely(uffd, run_view(part.run), run_len(part.run), *part.flags & PAGE_PROTECTED);
}

static int protect_with_uffd(struct xpfo_tenant *tenant, struct piece piece, bool protect)
{
	const struct os_fd *uffd = &tenant->pool->uffd;
	int err = piece_count(piece, PAGE_REGISTERED) < piece.run.n ? register_blocks(tenant, piece) : 0;

	if (!err && (err = os_uffd_protect(uffd, run_view(piece.run), run_len(piece.run), protect)))
		undo_uffd(uffd, piece);
	return err;
}

int protect_piece(struct xpfo_tenant *tenant, struct piece piece, bool protect)
{
	size_t before = piece_count(piece, PAGE_PROTECTED), after = protect ? piece.run.n : 0;

	if (before == after)
		return 0;

	bool soft = !pool_has(tenant->pool, XPFO_FEATURE_USERFAULTFD);
	int err = soft ? view_change(tenant, piece, protect ? OS_READ_ONLY : OS_OPEN)
	               : protect_with_uffd(tenant, piece, protect);

	if (err)
		return err;
	huge_split(tenant, piece);
	piece_change(piece, PAGE_PROTECTED, protect ? PAGE_PROTECTED : 0);
	if (soft)
		tenant->view.soft_protected += after - before;
	return 0;
}

void protect_forget(struct xpfo_tenant *tenant, struct piece piece)
{
	struct piece part;

	while (piece_next(&piece, PAGE_REGISTERED | PAGE_PROTECTED, &part)) {
		if (*part.flags & PAGE_REGISTERED)
			os_uffd_forget(&tenant->pool->uffd, run_view(part.run), run_len(part.run));
		else if (*part.flags & PAGE_PROTECTED)
			tenant->view.soft_protected -= part.run.n;
		else
			continue;
		piece_change(part, PAGE_REGISTERED | PAGE_PROTECTED, 0);
	}
}

static int protect_range(struct xpfo_tenant *tenant, void *addr, size_t len, bool protect)
{
	struct piece piece;
	int err = tenant_lock(tenant);

	if (err)
		return err;
	if (!(err = piece_find_raw(tenant, addr, len, &piece)))
		err = protect_piece(tenant, piece, protect);
	tenant_unlock(tenant);
	return err;
}

int xpfo_write_protect(struct xpfo_tenant *tenant, void *addr, size_t len)
{
	return protect_range(tenant, addr, len, true);
}

int xpfo_write_unprotect(struct xpfo_tenant *tenant, void *addr, size_t len)
{
	return protect_range(tenant, addr, len, false);
}
