/* SPDX-License-Identifier: MIT */
/* Registering pages with userfaultfd. */
#include "pages/register.h"

#include "os/mappings.h"
#include "os/uffd.h"

int register_piece(struct xpfo_tenant *tenant, struct piece piece, uint16_t skip)
{
	struct piece part;

	skip |= PAGE_AWAY | PAGE_REGISTERED;
	while (piece_next(&piece, skip, &part)) {
		if (*part.flags & skip)
			continue;

		int err = os_mappings_take();

		if (err || (err = os_uffd_register(&tenant->pool->uffd, run_view(part.run), run_len(part.run))))
			return err;
		piece_change(part, 0, PAGE_REGISTERED);
	}
	return 0;
}

void register_forget(struct xpfo_tenant *tenant, struct piece piece)
{
	struct piece part;

	while (piece_next(&piece, PAGE_REGISTERED, &part)) {
		if (!(*part.flags & PAGE_REGISTERED))
			continue;
		os_uffd_forget(&tenant->pool->uffd, run_view(part.run), run_len(part.run));
		piece_change(part, PAGE_REGISTERED, 0);
		tenant->visits.one_by_one = false;
	}
}
