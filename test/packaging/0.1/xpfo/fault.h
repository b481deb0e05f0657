/* SPDX-License-Identifier: MIT */
/* The C declarations of <xpfo/fault.h> as release 0.1.0 had them. Never change them. */
#ifndef XPFO_FAULT_H
#define XPFO_FAULT_H
#include <xpfo/xpfo.h>
enum xpfo_fault_kind {
	XPFO_FAULT_NONE,
	XPFO_FAULT_READ,
	XPFO_FAULT_WRITE,
	XPFO_FAULT_MISUSE,
};
struct xpfo_fault {
	enum xpfo_fault_kind kind;
	const void *addr;
	struct xpfo_tenant *owner;
	char message[512];
};
XPFO_API int xpfo_fault_handler_install(void);
XPFO_API XPFO_MUST_USE int xpfo_call(struct xpfo_tenant *tenant, void (*fn)(void *arg), void *arg,
                                     struct xpfo_fault *fault);
#endif
