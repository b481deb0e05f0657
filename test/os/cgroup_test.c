/* SPDX-License-Identifier: MIT */
/* Has lib/os/cgroup.c read made-up files, in the forms that kernels and containers give them. */
#include "os/cgroup.h"

#include <string.h>

#include "fuzz/check.h"

#define SELF "/proc/self/cgroup"
#define V2 "/sys/fs/cgroup"
#define V1 "/sys/fs/cgroup/memory"
#define MOST_FILES 6

static const struct machine {
	const char *name;
	size_t headroom;
	struct {
		const char *path, *text;
	} files[MOST_FILES];
} machines[] = {
	{"no /proc", SIZE_MAX, {{V2 "/memory.max", "1000\n"}}},
	{"no limit", SIZE_MAX, {{SELF, "0::/a\n"}, {V2 "/a/memory.max", "max\n"}, {V2 "/a/memory.current", "300\n"}}},
	{"a limit", 700, {{SELF, "0::/a\n"}, {V2 "/a/memory.max", "1000\n"}, {V2 "/a/memory.current", "300\n"}}},
	{"a container", 700, {{SELF, "0::/\n"}, {V2 "/memory.max", "1000\n"}, {V2 "/memory.current", "300\n"}}},
	{"over the limit", 0, {{SELF, "0::/\n"}, {V2 "/memory.high", "1000\n"}, {V2 "/memory.current", "1300\n"}}},
	{"unknown usage", 0, {{SELF, "0::/\n"}, {V2 "/memory.max", "1000\n"}}},
	{"a lower memory.high",
         200,
         {{SELF, "0::/\n"},
          {V2 "/memory.max", "1000\n"},
          {V2 "/memory.high", "500\n"},
          {V2 "/memory.current", "300\n"}}},
	{"a tighter ancestor",
         100,
         {{SELF, "0::/a/b\n"},
          {V2 "/a/b/memory.max", "1000\n"},
          {V2 "/a/b/memory.current", "300\n"},
          {V2 "/a/memory.max", "2000\n"},
          {V2 "/a/memory.current", "1900\n"}}},
	{"cached files",
         730,
         {{SELF, "0::/\n"},
          {V2 "/memory.max", "1000\n"},
          {V2 "/memory.current", "300\n"},
          {V2 "/memory.stat", "anon 70\nshmem 200\ninactive_file 10\nactive_file 20\n"}}},
	{"version 1 beside version 2",
         730,
         {{SELF, "5:cpu:/x\n4:memory:/a\n0::/y\n"},
          {V1 "/a/memory.limit_in_bytes", "1000\n"},
          {V1 "/a/memory.usage_in_bytes", "300\n"},
          {V1 "/a/memory.stat", "rss 1\nactive_file 5\ntotal_inactive_file 10\ntotal_active_file 20\n"}}},
	{"version 1 with no limit",
         SIZE_MAX,
         {{SELF, "4:memory:/\n"},
          {V1 "/memory.limit_in_bytes", "9223372036854771712\n"},
          {V1 "/memory.usage_in_bytes", "300\n"}}},
};

static const struct machine *machine;

static const char *text_of(const char *path)
{
	for (size_t i = 0; i < MOST_FILES && machine->files[i].path; i++)
		if (!strcmp(path, machine->files[i].path))
			return machine->files[i].text;
	return "";
}

bool __wrap_os_read_text(int dir, const char *path, char *text, size_t size);
size_t __wrap_os_read_number(const char *path, size_t otherwise);

bool __wrap_os_read_text(int dir, const char *path, char *text, size_t size)
{
	(void)dir;
	return snprintf(text, size, "%s", text_of(path)) > 0;
}

size_t __wrap_os_read_number(const char *path, size_t otherwise)
{
	char *end;
	size_t number = strtoull(text_of(path), &end, 10);

	return *end == '\n' ? number : otherwise;
}

int main(void)
{
	for (machine = machines; machine < machines + ARRAY_LEN(machines); machine++)
		CHECK(os_memory_headroom() == machine->headroom, "%s: %zu", machine->name, os_memory_headroom());
}
