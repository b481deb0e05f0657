/* SPDX-License-Identifier: MIT */
/*
 * xpfo-malloc: inside a tenant, malloc() and operator new allocate from that tenant. Linking the library, or preloading
 * it, is all that a program has to do. The conventions of <xpfo/xpfo.h> apply.
 */
#ifndef XPFO_MALLOC_H
#define XPFO_MALLOC_H

#include <xpfo/hooks.h>

#ifdef __cplusplus
extern "C" {
#endif

/* == Replacing malloc == */

/*
 * Exempts a shared library for good: what it allocates is host memory, and the threads that it starts are in no tenant.
 * Use it for a library that keeps state for the whole process, such as a logger. It need not be loaded yet.
 *
 * library is the name of its file with no folder, and may stop short of any dot: "libz", "libz.so" or "libz.so.1". The
 * exemption covers the library's own code and what the C and C++ libraries do for it, but neither other libraries that
 * it calls nor a copy of one of its templates or inline functions that the loader finds elsewhere. Put a
 * host scope around those.
 *
 * Returns 0; -EINVAL if library is NULL, empty or has a slash; or -ENOMEM.
 */
XPFO_API XPFO_MUST_USE int xpfo_malloc_exempt(const char *library);

#ifdef __cplusplus
}
#endif

#endif
