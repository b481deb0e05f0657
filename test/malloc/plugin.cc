// SPDX-License-Identifier: MIT
// A library in C++, which may bring the C++ library with it.
#include <cxxabi.h>
#include <stdexcept>
#include <string>

// The text of a new string. NULL if a static, an exception or a failed new goes wrong.
extern "C" void *plugin_make()
{
	static const std::string greeting(100, 'g');
	volatile size_t too_much = size_t{1} << 60;

	try {
		operator delete(operator new(too_much));
		return nullptr;
	} catch (const std::bad_alloc &) {
		return (new std::string(greeting))->data();
	}
}

// A block that libstdc++ allocates.
extern "C" void *plugin_copy()
{
	char *name = abi::__cxa_demangle("_Z4namev", nullptr, nullptr, nullptr);

	return name;
}
