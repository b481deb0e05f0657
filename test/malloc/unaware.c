/* SPDX-License-Identifier: MIT */
/* A C program that never calls malloc() itself. It says where a library allocates, or runs a plugin in C++. */
#include <dlfcn.h>
#include <err.h>
#include <libxml/xmlstring.h>
#include <stdio.h>
#include <xpfo/fault.h>

static const char *outcome;

static void allocate(void *unused)
{
	(void)unused;
	outcome = xpfo_owner(xmlCharStrdup("text")) ? "in the tenant" : "in the host";
}

static void run_plugin(void *path)
{
	void *plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	void *(*make)(void) = plugin ? (void *(*)(void))dlsym(plugin, "plugin_make") : NULL;

	if (!make)
		errx(1, "%s", dlerror());
	outcome = xpfo_owner(make()) ? "the plugin works" : "the plugin leaks";
}

int main(int argc, char **argv)
{
	struct xpfo_pool *pool;
	struct xpfo_tenant *tenant;

	if (xpfo_pool_create(NULL, &pool) || xpfo_tenant_create(pool, NULL, &tenant) ||
	    xpfo_call(tenant, argc > 1 ? run_plugin : allocate, argv[1], NULL))
		errx(1, "%s", xpfo_last_error());
	return xpfo_pool_destroy(pool) || puts(outcome) < 0;
}
