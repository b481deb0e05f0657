/* SPDX-License-Identifier: MIT */
/*
 * operator new and delete, by their mangled names. jemalloc has its own, which would never call malloc().
 *
 * A program may replace just the basic forms, so the others call those, as the standard says.
 */
#include "adapters/malloc/allocate.h"
#include "adapters/malloc/next.h"

/* The C++ library's own form. It allocates with malloc(), calls the new-handler, and throws or catches. */
#define STANDARD(fn) NEXT_AS(__typeof__(fn), .name = #fn, .is_cxx = true, .skips_others = true)

REPLACES void *_Znwm(size_t size), *_Znam(size_t size);
REPLACES void *_ZnwmSt11align_val_t(size_t size, size_t alignment),
	*_ZnamSt11align_val_t(size_t size, size_t alignment);
REPLACES void _ZdlPv(void *block), _ZdaPv(void *block);
REPLACES void _ZdlPvSt11align_val_t(void *block, size_t alignment),
	_ZdaPvSt11align_val_t(void *block, size_t alignment);

/* From here on the C++ library is the caller, so a scope must say which side the real one gets. */
#define ON_BEHALF_OF(caller) HOST_SCOPE_IF(!wants_tenant(caller))

static NOINLINE void *new_again(size_t size, const void *caller)
{
	ON_BEHALF_OF(caller);

	return STANDARD(_Znwm)(size);
}

static void *plain_new(size_t size)
{
	void *block = allocate(size, CALLER);

	return likely(block) ? block : new_again(size, CALLER);
}

void *_Znwm(size_t size) __attribute__((alias("plain_new")));

void *_Znam(size_t size)
{
	return _Znwm(size);
}

void *_ZnwmSt11align_val_t(size_t size, size_t alignment)
{
	void *block = allocate_slowly(size, alignment, false, CALLER);

	if (likely(block))
		return block;

	ON_BEHALF_OF(CALLER);

	return STANDARD(_ZnwmSt11align_val_t)(size, alignment);
}

void *_ZnamSt11align_val_t(size_t size, size_t alignment)
{
	return _ZnwmSt11align_val_t(size, alignment);
}

/* Through a volatile, as a compiler may take two names for two functions. */
static bool is_replaced(void)
{
	void *(*volatile in_force)(size_t size) = _Znwm;

	return in_force != plain_new;
}

#define NOTHROW_NEW(name, alignment, parameters, arguments)                                                            \
	REPLACES void *name parameters;                                                                                \
	void *name parameters                                                                                          \
	{                                                                                                              \
		void *block = is_replaced() ? NULL : allocate_slowly(size, alignment, false, CALLER);                  \
		ON_BEHALF_OF(CALLER);                                                                                  \
		return block ? block : STANDARD(name) arguments;                                                       \
	}

NOTHROW_NEW(_ZnwmRKSt9nothrow_t, 0, (size_t size, const void *tag), (size, tag))
NOTHROW_NEW(_ZnamRKSt9nothrow_t, 0, (size_t size, const void *tag), (size, tag))
NOTHROW_NEW(_ZnwmSt11align_val_tRKSt9nothrow_t, align, (size_t size, size_t align, const void *tag), (size, align, tag))
NOTHROW_NEW(_ZnamSt11align_val_tRKSt9nothrow_t, align, (size_t size, size_t align, const void *tag), (size, align, tag))

#define UNUSED __attribute__((unused))

#define DELETE(name, call, ...)                                                                                        \
	REPLACES void name(__VA_ARGS__);                                                                               \
	void name(__VA_ARGS__)                                                                                         \
	{                                                                                                              \
		call;                                                                                                  \
	}

void _ZdlPv(void *block)
{
	release(block);
}

void _ZdaPv(void *block)
{
	_ZdlPv(block);
}

void _ZdlPvSt11align_val_t(void *block, UNUSED size_t alignment)
{
	release(block);
}

void _ZdaPvSt11align_val_t(void *block, size_t alignment)
{
	_ZdlPvSt11align_val_t(block, alignment);
}

DELETE(_ZdlPvm, _ZdlPv(block), void *block, UNUSED size_t size)
DELETE(_ZdaPvm, _ZdaPv(block), void *block, UNUSED size_t size)
DELETE(_ZdlPvRKSt9nothrow_t, _ZdlPv(block), void *block, UNUSED const void *tag)
DELETE(_ZdaPvRKSt9nothrow_t, _ZdaPv(block), void *block, UNUSED const void *tag)
DELETE(_ZdlPvmSt11align_val_t, _ZdlPvSt11align_val_t(block, align), void *block, UNUSED size_t size, size_t align)
DELETE(_ZdaPvmSt11align_val_t, _ZdaPvSt11align_val_t(block, align), void *block, UNUSED size_t size, size_t align)
DELETE(_ZdlPvSt11align_val_tRKSt9nothrow_t, _ZdlPvSt11align_val_t(block, align), void *block, size_t align,
       UNUSED const void *tag)
DELETE(_ZdaPvSt11align_val_tRKSt9nothrow_t, _ZdaPvSt11align_val_t(block, align), void *block, size_t align,
       UNUSED const void *tag)
