/* SPDX-License-Identifier: MIT */
/*
 * Loading and unloading libraries. Their constructors make state for the whole process, so they run in a host scope.
 *
 * dlopen() searches by the run path and the folder of its caller. Outside a tenant the call is passed on with a jump,
 * which keeps the caller. Inside, the scope must end afterwards, so that part of the search is made here.
 */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "adapters/malloc/callers.h"
#include "adapters/malloc/host.h"
#include "adapters/malloc/next.h"

static struct link_map *object_around(const void *addr)
{
	struct link_map *object;
	Dl_info info;

	return dladdr1(addr, &info, (void **)&object, RTLD_DL_LINKMAP) ? object : NULL;
}

/* The folders that are searched for an object, in order, or NULL. */
static Dl_serinfo *search_path_of(struct link_map *object)
{
	Dl_serinfo size, *path = dlinfo(object, RTLD_DI_SERINFOSIZE, &size) ? NULL : beneath()->malloc(size.dls_size);

	if (!path)
		return NULL;
	*path = size;
	if (!dlinfo(object, RTLD_DI_SERINFO, path))
		return path;
	beneath()->free(path);
	return NULL;
}

static const char *folder(const Dl_serinfo *path, unsigned index)
{
	const Dl_serpath *folders = path->dls_serpath;

	return folders[index].dls_name;
}

/* The folders at the end, which both objects have, are the system's. dlopen() asks its cache before it tries those. */
static bool find_on_run_path(char *found, const char *name, struct link_map *caller)
{
	Dl_serinfo *theirs = search_path_of(caller), *ours = search_path_of(object_around(verdicts));
	unsigned own = theirs && ours ? theirs->dls_cnt : 0, tried = 0;

	for (unsigned i = own ? ours->dls_cnt : 0; own && i && !strcmp(folder(theirs, own - 1), folder(ours, i - 1));
	     i--)
		own--;
	while (tried < own &&
	       (snprintf(found, PATH_MAX, "%s/%s", folder(theirs, tried), name) >= PATH_MAX || access(found, R_OK)))
		tried++;
	beneath()->free(theirs);
	beneath()->free(ours);
	return tried < own;
}

static bool expand_origin(char *found, const char *name, const struct link_map *caller)
{
	const char *rest = !strncmp(name, "$ORIGIN/", 8) || !strncmp(name, "${ORIGIN}/", 10) ? strchr(name, '/') : NULL;

	if (!rest || !NEXT(realpath)(*caller->l_name ? caller->l_name : "/proc/self/exe", found))
		return false;

	char *end = strrchr(found, '/');

	return memccpy(end, rest, '\0', PATH_MAX - (end - found));
}

static NOINLINE void *open_inside(const char *name, int flags, const void *caller)
{
	HOST_SCOPE;
	struct link_map *object = object_around(caller);
	char path[PATH_MAX];

	if (object && strchr(name, '/')) {
		name = expand_origin(path, name, object) ? path : name;
	} else if (object && find_on_run_path(path, name, object)) {
		name = path;
	}

	void *library = NEXT(dlopen)(name, flags);

	callers_forget();
	return library;
}

REPLACES void *dlopen(const char *name, int flags)
{
	if (name && is_inside())
		return open_inside(name, flags, CALLER);
	callers_forget();
	return NEXT(dlopen)(name, flags);
}

REPLACES int dlclose(void *library)
{
	HOST_SCOPE;
	int result = NEXT(dlclose)(library);

	callers_forget();
	return result;
}
