/* SPDX-License-Identifier: MIT */
/* The sentence behind xpfo_last_error(). */
#include "util/error.h"

#include <xpfo/xpfo.h>

THREAD_LOCAL const char *last_error;

const char *xpfo_last_error(void)
{
	return last_error ? last_error : "no call has failed in this thread";
}
