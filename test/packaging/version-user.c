/* SPDX-License-Identifier: MIT */
/* A program of someone who checks the version: it prints the library's, which must be that of the headers. */
#include <stdio.h>
#include <xpfo/xpfo.h>

#if XPFO_VERSION < XPFO_MAKE_VERSION(0, 1, 0) || XPFO_MAKE_VERSION(1, 0, 0) <= XPFO_MAKE_VERSION(0, 999, 999)
#error "versions are out of order"
#endif

int main(void)
{
	if (xpfo_version() != XPFO_VERSION)
		return 1;
	printf("%d.%d.%d\n", XPFO_VERSION_MAJOR, XPFO_VERSION_MINOR, XPFO_VERSION_PATCH);
	return 0;
}
