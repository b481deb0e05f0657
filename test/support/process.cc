// SPDX-License-Identifier: MIT
// Reads /proc/self, and sets limits.
#include "process.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <thread>

namespace
{

size_t entries_in(const char *folder)
{
	return std::distance(std::filesystem::directory_iterator(folder), {});
}

size_t mappings_with(const char *text)
{
	std::ifstream maps("/proc/self/maps");
	size_t count = 0;
	for (std::string line; getline(maps, line);)
		count += line.find(text) != std::string::npos;
	return count;
}

// The tests of the deadline stop the usual monotonic clock.
std::chrono::nanoseconds real_time()
{
	timespec now = {};
	clock_gettime(CLOCK_MONOTONIC_RAW, &now);
	return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

} // namespace

size_t pool_mappings()
{
	return mappings_with("/memfd:");
}

size_t all_mappings()
{
	return mappings_with("");
}

size_t open_descriptors()
{
	return entries_in("/proc/self/fd") - 1; // less the one that reads the folder
}

size_t running_threads()
{
	return entries_in("/proc/self/task");
}

bool thread_sleeps(pid_t thread)
{
	std::string line;
	getline(std::ifstream("/proc/self/task/" + std::to_string(thread) + "/stat"), line);
	return line.find(") S ") != std::string::npos;
}

bool other_threads_sleep()
{
	return std::ranges::all_of(std::filesystem::directory_iterator("/proc/self/task"), [](const auto &entry) {
		const pid_t thread = std::stoi(entry.path().filename());
		return thread == gettid() || thread_sleeps(thread);
	});
}

size_t pool_memory()
{
	size_t bytes = 0;
	for (const auto &entry : std::filesystem::directory_iterator("/proc/self/fd")) {
		std::error_code closed_meanwhile;
		struct stat file;
		if (read_symlink(entry, closed_meanwhile).string().starts_with("/memfd:") &&
		    stat(entry.path().c_str(), &file) == 0)
			bytes += file.st_blocks * 512;
	}
	return bytes;
}

std::string mapping_field(const void *addr, const std::string &field)
{
	const auto wanted = reinterpret_cast<uintptr_t>(addr);
	std::ifstream smaps("/proc/self/smaps");
	bool found = false;
	for (std::string line; getline(smaps, line);) {
		char *rest;
		const uintptr_t start = strtoul(line.c_str(), &rest, 16);
		if (*rest == '-')
			found = start <= wanted && wanted < strtoul(rest + 1, nullptr, 16);
		else if (found && line.starts_with(field + ":"))
			return line.substr(field.size() + 1);
	}
	return "";
}

bool eventually(const std::function<bool()> &condition)
{
	using namespace std::chrono_literals;
	const auto deadline = real_time() + 20s;
	while (!condition()) {
		if (real_time() > deadline)
			return false;
		std::this_thread::sleep_for(200us);
	}
	return true;
}

void set_limit(int resource, size_t value)
{
	rlimit limit;
	const bool known = getrlimit(resource, &limit) == 0;
	limit.rlim_cur = value;
	if (!known || setrlimit(resource, &limit) != 0)
		throw std::system_error(errno, std::generic_category(), "setrlimit");
}

void drop_privileges()
{
	__user_cap_header_struct self = {_LINUX_CAPABILITY_VERSION_3, 0};
	__user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};
	if (syscall(SYS_capset, &self, none) != 0)
		throw std::system_error(errno, std::generic_category(), "capset");
}
