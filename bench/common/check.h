// SPDX-License-Identifier: MIT
// Checked calls: an error path looks fast, so a benchmark never times one.
#pragma once

#include <cerrno>
#include <xpfo/xpfo.h>

namespace bench
{

// Throws std::system_error. It is out of line so that a check costs a timed loop one branch.
[[noreturn]] void fail(int error, const char *call, const char *detail = nullptr);

// For a libxpfo call.
inline void check(int result, const char *call)
{
	if (result < 0) [[unlikely]]
		fail(-result, call, xpfo_last_error());
}

// For a call that returns -1 and sets errno.
template <typename T> T check_sys(T result, const char *call)
{
	if (result < 0) [[unlikely]]
		fail(errno, call);
	return result;
}

// For a call that returns NULL and sets errno.
template <typename T> T *check_ptr(T *result, const char *call)
{
	if (!result) [[unlikely]]
		fail(errno, call);
	return result;
}

} // namespace bench
