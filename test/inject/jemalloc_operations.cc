// SPDX-License-Identifier: MIT
// The operations of libxpfo-jemalloc to inject faults into. jemalloc's own system calls do not fail.
#include "trial.h"

#include <cerrno>
#include <jemalloc/jemalloc.h>
#include <xpfo/jemalloc.h>

namespace
{

int error_if_null(const void *block)
{
	return block ? 0 : -errno;
}

void create_first(Trial &t)
{
	t.furnish();
	xpfo_arena *arena = nullptr;
	TRY_CALL(xpfo_arena_create(t.a->handle, &arena));
	TRY_CALL(xpfo_arena_destroy(arena));
}

void use_arena(Trial &t)
{
	t.model.switch_to(*t.a);
	xpfo_arena *arena = nullptr;
	void *small = nullptr, *large = nullptr, *grown = nullptr;
	TRY_CALL(xpfo_arena_create(t.a->handle, &arena));
	TRY_CALL(error_if_null(small = xpfo_arena_malloc(arena, sizeof(Stamp), MALLOCX_ZERO)));
	TRY_CALL(error_if_null(large = xpfo_arena_malloc(arena, 40 * KiB, MALLOCX_ALIGN(32 * KiB))));
	*static_cast<Stamp *>(small) = 7;
	TRY_CALL(error_if_null(grown = xpfo_arena_realloc(arena, small, 20 * KiB, 0)));
	CHECK(xpfo_owner(grown) == t.a->handle && kernel_sees(grown, 7), "a block lost its contents or its tenant");
	t.model.leave();
	TRY_CALL((xpfo_arena_free(arena, large), 0));
	TRY_CALL(xpfo_arena_purge(arena));
	TRY_CALL(xpfo_arena_destroy(arena));
}

const Operation all[] = {
	{"first arena", create_first, Scope::first_use},
	{"use an arena", use_arena},
};

} // namespace

const std::span<const Operation> operations = all;
