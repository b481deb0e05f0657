/* SPDX-License-Identifier: MIT */
/* How the audit learns of tenants' blocks. */
#include "util/observer.h"

_Atomic(const struct observer *) observer;
