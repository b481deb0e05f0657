// SPDX-License-Identifier: MIT
// Installs seccomp filters.
#include "seccomp_filter.h"

#include <memory>
#include <seccomp.h>
#include <system_error>

void deny_syscalls(std::initializer_list<const char *> names, int error)
{
	const auto check = [](int result, const char *what) {
		if (result != 0)
			throw std::system_error(-result, std::generic_category(), what);
	};
	const std::unique_ptr<void, void (*)(void *)> filter(seccomp_init(SCMP_ACT_ALLOW), seccomp_release);
	check(seccomp_attr_set(filter.get(), SCMP_FLTATR_CTL_TSYNC, 1), "seccomp_attr_set");
	for (const char *name : names)
		check(seccomp_rule_add(filter.get(), SCMP_ACT_ERRNO(error), seccomp_syscall_resolve_name(name), 0),
		      name);
	check(seccomp_load(filter.get()), "seccomp_load");
}
