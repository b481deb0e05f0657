/* SPDX-License-Identifier: MIT */
/* Tenants' pages as fixed buffers of the caller's ring. The kernel pins them, so it needs no mapping afterwards. */
#include <xpfo/io.h>

#include "os/io.h"
#include "os/process.h"
#include "pages/pages.h"
#include "util/error.h"

/* The kernel pins only what the thread can write. */
static int pin(struct xpfo_tenant *tenant, void *addr, size_t len, struct io_uring *ring, unsigned slot)
{
	if (xpfo_current() == tenant)
		return os_ring_set_buffer(ring, slot, addr, len);
	if (xpfo_current())
		return fail(EDEADLK, "registering opens the tenant, and this thread is inside another");

	int err = xpfo_enter(tenant);

	if (err)
		return err;
	err = os_ring_set_buffer(ring, slot, addr, len);
	xpfo_leave();
	return err;
}

int xpfo_io_register(struct xpfo_tenant *tenant, void *addr, size_t len, struct io_uring *ring, unsigned slot)
{
	int err = ring ? pages_check(tenant, addr, len) : fail_null();

	if (!err)
		err = pin(tenant, addr, len, ring, slot);
	if (err)
		return err;

	/* Marking last leaves no mark after a failed pin, and catches pages that were freed or taken meanwhile. */
	err = pages_mark_io(tenant, addr, len);
	if (err && os_ring_set_buffer(ring, slot, NULL, 0))
		die("a ring cannot be made to let go of a tenant's pages");
	return err;
}

int xpfo_io_unregister(struct io_uring *ring, unsigned slot)
{
	return ring ? os_ring_set_buffer(ring, slot, NULL, 0) : fail_null();
}
