// SPDX-License-Identifier: MIT
// What the kernel says that this process holds, and what it may hold.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <unistd.h>

constexpr size_t KiB = 1024;
constexpr size_t MiB = 1024 * KiB;
constexpr size_t GiB = 1024 * MiB;
inline const size_t page = sysconf(_SC_PAGESIZE);

// Mappings of memfds, which leaves out those of libc, thread stacks and sanitizers.
size_t pool_mappings();

size_t all_mappings();
size_t open_descriptors();
size_t running_threads();

// Whether a thread of this process is waiting for something, and whether all but the caller are.
bool thread_sleeps(pid_t thread);
bool other_threads_sleep();

// The memory in the process's memfds, mapped or not.
size_t pool_memory();

// A field of /proc/self/smaps for the mapping that holds addr, such as "VmFlags"; empty if there is none.
std::string mapping_field(const void *addr, const std::string &field);

// Polls until the condition holds. False after 20 seconds.
[[nodiscard]] bool eventually(const std::function<bool()> &condition);

// Sets the soft limit on a resource, such as RLIMIT_AS.
void set_limit(int resource, size_t value);

// Gives up the capabilities of root on the calling thread and those that it starts.
void drop_privileges();
