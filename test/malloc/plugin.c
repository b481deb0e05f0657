/* SPDX-License-Identifier: MIT */
/* A library with state of its own. */
#include <stdlib.h>
#include <string.h>

void *plugin_state;
void *plugin_make(void), *plugin_copy(void);

__attribute__((constructor)) static void set_up(void)
{
	plugin_state = malloc(100);
}

void *plugin_make(void)
{
	return malloc(100);
}

void *plugin_copy(void)
{
	return strdup("text");
}
