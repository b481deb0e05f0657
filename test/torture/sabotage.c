/* SPDX-License-Identifier: MIT */
/* The linker puts these between the library's files. */
#include "sabotage.h"

#include <string.h>

#include "flush/flush.h"
#include "inject/intercept.h"
#include "os/thread.h"

static const char *missing = "";

static bool in_tenant_view(const void *addr)
{
	return xpfo_owner(addr);
}

bool take_out(const char *safeguard)
{
	static const char *const known[] = {"revocation", "close", "wipe", "barrier"};

	for (size_t i = 0; i < ARRAY_LEN(known); i++)
		if (!strcmp(safeguard, known[i]))
			missing = known[i];
	if (!strcmp(missing, "close"))
		stays_open = in_tenant_view;
	return *missing;
}

static bool has(const char *safeguard)
{
	return strcmp(missing, safeguard) != 0;
}

__typeof__(flush_revoke) __real_flush_revoke, __wrap_flush_revoke;
__typeof__(os_file_punch) __real_os_file_punch, __wrap_os_file_punch;
__typeof__(os_file_is_hole) __real_os_file_is_hole, __wrap_os_file_is_hole;
__typeof__(os_barrier) __real_os_barrier, __wrap_os_barrier;

int __wrap_flush_revoke(struct flush *flush, struct frame_run run)
{
	return has("revocation") ? __real_flush_revoke(flush, run) : 0;
}

void __wrap_os_file_punch(const struct os_file *file, size_t offset, size_t len)
{
	if (has("wipe"))
		__real_os_file_punch(file, offset, len);
}

/* The library checks some of its punches, and would refuse to go on. */
bool __wrap_os_file_is_hole(const struct os_file *file, size_t offset, size_t len)
{
	return !has("wipe") || __real_os_file_is_hole(file, offset, len);
}

int __wrap_os_barrier(void)
{
	if (!has("barrier"))
		return 0;
	if (stores_are_late)
		land_all_stores();
	return __real_os_barrier();
}
