/* SPDX-License-Identifier: MIT */
/* The version of the library. */
#include <xpfo/version.h>

unsigned xpfo_version(void)
{
	return XPFO_VERSION;
}
