/* SPDX-License-Identifier: MIT */
/* The memory limit of the process's control group, in either version of the interface. */
#include "os/cgroup.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/fd.h"

#define PATH_SIZE 1024

static const struct version {
	const char *line; /* how its line in /proc/self/cgroup goes on after the first colon */
	const char *root, *limits[2], *usage, *cache[2];
} versions[] = {
	{":memory:",
         "/sys/fs/cgroup/memory",
         {"memory.limit_in_bytes"},
         "memory.usage_in_bytes",
         {"\ntotal_active_file ", "\ntotal_inactive_file "}},
	{"::",
         "/sys/fs/cgroup",
         {"memory.max", "memory.high"},
         "memory.current",
         {"\nactive_file ", "\ninactive_file "}},
};

static const char *path_of(char *path, const char *folder, const char *name)
{
	return snprintf(path, PATH_SIZE, "%s/%s", folder, name) < PATH_SIZE ? path : "";
}

static size_t headroom_in(const struct version *version, const char *folder)
{
	char path[PATH_SIZE], text[4 * KIB];
	size_t limit = SIZE_MAX;

	for (size_t i = 0; i < 2 && version->limits[i]; i++)
		limit = min(limit, os_read_number(path_of(path, folder, version->limits[i]), SIZE_MAX));
	/* Version 1 says a huge number for no limit. */
	if (limit >> 62)
		return SIZE_MAX;

	size_t used = os_read_number(path_of(path, folder, version->usage), limit);
	bool has_details = os_read_text(AT_FDCWD, path_of(path, folder, "memory.stat"), text, sizeof(text));

	for (size_t i = 0; i < 2 && has_details; i++) {
		const char *line = strstr(text, version->cache[i]);

		used -= line ? min(used, strtoull(line + strlen(version->cache[i]), NULL, 10)) : 0;
	}
	return limit - min(limit, used);
}

static void lower_to_headroom(void *arg)
{
	char groups[4 * KIB], folder[PATH_SIZE];
	size_t *headroom = arg;

	if (!os_read_text(AT_FDCWD, "/proc/self/cgroup", groups, sizeof(groups)))
		return;
	for (const struct version *version = versions; version < versions + ARRAY_LEN(versions); version++) {
		const char *group = strstr(groups, version->line);

		if (!group)
			continue;
		group += strlen(version->line);
		snprintf(folder, sizeof(folder), "%s%.*s/", version->root, (int)strcspn(group, "\n"), group);
		/* Each ancestor's limit applies too. In a container, the root is the container's own group. */
		for (char *slash; (slash = strrchr(folder + strlen(version->root), '/'));) {
			*slash = '\0';
			*headroom = min(*headroom, headroom_in(version, folder));
		}
		break;
	}
}

size_t os_memory_headroom(void)
{
	size_t headroom = SIZE_MAX;

	os_fds_apart(lower_to_headroom, &headroom);
	return headroom;
}
