// SPDX-License-Identifier: MIT
// A library in C++, which may bring the C++ library with it.
#include <stdexcept>
#include <string>

// The text of a new string, which libstdc++ allocates. NULL if a static, an exception or a failed new goes wrong.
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
