// SPDX-License-Identifier: MIT
// Turns a failed call into an exception.
#include "common/check.h"

#include <string>
#include <system_error>

namespace bench
{

void fail(int error, const char *call, const char *detail)
{
	std::string what = call;
	if (detail)
		what += std::string(" (") + detail + ")";
	throw std::system_error(error, std::generic_category(), what);
}

} // namespace bench
