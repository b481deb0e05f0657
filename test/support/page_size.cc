// SPDX-License-Identifier: MIT
// Pretends that pages are XPFO_TEST_PAGE_SIZE bytes, where that is more than they are.
#include "settings.h"

#include <unistd.h>

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) && !__has_feature(address_sanitizer) &&            \
	!__has_feature(thread_sanitizer)

extern "C" long sysconf(int name) noexcept
{
	const char *pretended = name == _SC_PAGESIZE ? getenv("XPFO_TEST_PAGE_SIZE") : nullptr;
	return pretended ? std::max(__sysconf(name), strtol(pretended, nullptr, 10)) : __sysconf(name);
}
#endif
