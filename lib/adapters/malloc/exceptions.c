/* SPDX-License-Identifier: MIT */
/*
 * C++ exceptions. One may be caught outside the tenant that threw it, as xpfo::call() has it, so it is made in host
 * memory. Compiled code allocates an exception, constructs it and throws it, and a host scope lasts from the first step
 * to the last. It is wiped when it ends, wherever that is.
 */
#include "adapters/malloc/host.h"
#include "adapters/malloc/next.h"
#include "adapters/malloc/scope.h"

/* The exception that began each of the thread's host scopes, if one did. An abandoned call leaves stale entries. */
static THREAD_LOCAL void *under_construction[8];

REPLACE_CXX(void *, __cxa_allocate_exception, "CXXABI_1.3", (size_t size));
REPLACE_CXX(void, __cxa_free_exception, "CXXABI_1.3", (void *exception));
REPLACE_CXX(void, __cxa_throw, "CXXABI_1.3", (void *exception, void *type, void (*destroy)(void *)));
REPLACE_CXX(void *, __cxa_init_primary_exception, "CXXABI_1.3.11",
            (void *exception, void *type, void (*destroy)(void *)));

void *replacing___cxa_allocate_exception(size_t size)
{
	unsigned depth = xpfo_private_self.host_scope;
	/* Deeper than that, the thread is in a scope anyway. */
	bool begun = scope_begin_if(depth < ARRAY_LEN(under_construction));
	void *exception = NEXT_CXX(__cxa_allocate_exception)(size);

	if (begun)
		under_construction[depth] = exception;
	return exception;
}

static void end_construction(void *exception)
{
	unsigned depth = xpfo_private_self.host_scope - 1;

	if (depth < ARRAY_LEN(under_construction) && under_construction[depth] == exception) {
		under_construction[depth] = NULL;
		xpfo_private_self.host_scope = depth;
	}
}

void replacing___cxa_throw(void *exception, void *type, void (*destroy)(void *))
{
	end_construction(exception);
	NEXT_CXX(__cxa_throw)(exception, type, destroy);
}

/* Its constructor has thrown. */
void replacing___cxa_free_exception(void *exception)
{
	end_construction(exception);
	NEXT_CXX(__cxa_free_exception)(exception);
}

/* std::make_exception_ptr() calls this, and never throws. */
void *replacing___cxa_init_primary_exception(void *exception, void *type, void (*destroy)(void *))
{
	end_construction(exception);
	return NEXT_CXX(__cxa_init_primary_exception)(exception, type, destroy);
}

/* Copies of a standard exception share its message, and the original may have been made long before the throw. */
#define MESSAGE_IN_HOST(constructor, version)                                                                          \
	REPLACE_CXX(void, constructor, version, (void *exception, const void *message));                               \
	void replacing_##constructor(void *exception, const void *message)                                             \
	{                                                                                                              \
		HOST_SCOPE;                                                                                            \
		NEXT_CXX(constructor)(exception, message);                                                             \
	}

/* From a C string, a std::string, and a std::string of the old ABI. */
#define MESSAGES_IN_HOST(constructor)                                                                                  \
	MESSAGE_IN_HOST(constructor##EPKc, "GLIBCXX_3.4.21")                                                           \
	MESSAGE_IN_HOST(constructor##ERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE, "GLIBCXX_3.4.21")        \
	MESSAGE_IN_HOST(constructor##ERKSs, "GLIBCXX_3.4")

MESSAGES_IN_HOST(_ZNSt11logic_errorC1)
MESSAGES_IN_HOST(_ZNSt11logic_errorC2)
MESSAGES_IN_HOST(_ZNSt13runtime_errorC1)
MESSAGES_IN_HOST(_ZNSt13runtime_errorC2)

#define WIPES(name, version, parameters, arguments)                                                                    \
	REPLACE_CXX(void, name, version, parameters);                                                                  \
	void replacing_##name parameters                                                                               \
	{                                                                                                              \
		WIPING;                                                                                                \
		NEXT_CXX(name) arguments;                                                                              \
	}

/* An exception ends with its last handler or std::exception_ptr, and a message with the last copy that shares it. */
WIPES(__cxa_end_catch, "CXXABI_1.3", (void), ())
WIPES(_ZNSt15__exception_ptr13exception_ptr10_M_releaseEv, "CXXABI_1.3.13", (void *pointer), (pointer))
WIPES(_ZNSt11logic_errorD1Ev, "GLIBCXX_3.4", (void *exception), (exception))
WIPES(_ZNSt11logic_errorD2Ev, "GLIBCXX_3.4", (void *exception), (exception))
WIPES(_ZNSt13runtime_errorD1Ev, "GLIBCXX_3.4", (void *exception), (exception))
WIPES(_ZNSt13runtime_errorD2Ev, "GLIBCXX_3.4", (void *exception), (exception))
