/* SPDX-License-Identifier: MIT */
/* Counted windows on a tenant's frames in the host view. */
#pragma once

#include "pages/windows.h"

/* Unmaps all but the calling thread's first count kmaps. */
void windows_unwind(unsigned count);
