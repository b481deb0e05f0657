/* SPDX-License-Identifier: MIT */
/* What libstdc++ keeps for the process: named locales, their caches, and the state of the host's streams. */
#include <string.h>

#include "adapters/malloc/host.h"
#include "adapters/malloc/next.h"
#include "adapters/malloc/scope.h"

#define SCOPED(name, wanted, parameters, arguments)                                                                    \
	REPLACE_CXX(void, name, "GLIBCXX_3.4", parameters);                                                            \
	void replacing_##name parameters                                                                               \
	{                                                                                                              \
		HOST_SCOPE_IF(wanted);                                                                                 \
		NEXT_CXX(name) arguments;                                                                              \
	}

/* A locale holds none of a tenant's data, and may become the global one or that of std::cout. */
#define LOCALE_CONSTRUCTORS(prefix)                                                                                    \
	SCOPED(prefix##EPKc, true, (void *locale, const char *name), (locale, name))                                   \
	SCOPED(prefix##ERKS_PKci, true, (void *locale, void *base, const char *name, int parts),                       \
	       (locale, base, name, parts))                                                                            \
	SCOPED(prefix##ERKS_S1_i, true, (void *locale, void *base, void *other, int parts),                            \
	       (locale, base, other, parts))

LOCALE_CONSTRUCTORS(_ZNSt6localeC1)
LOCALE_CONSTRUCTORS(_ZNSt6localeC2)

/* A locale caches its punctuation when a stream first needs it. These fill the cache. */
#define CACHE(type) SCOPED(type##8_M_cacheERKSt6locale, true, (void *cache, void *locale), (cache, locale))

CACHE(_ZNSt16__numpunct_cacheIcE)
CACHE(_ZNSt16__numpunct_cacheIwE)
CACHE(_ZNSt18__moneypunct_cacheIcLb0EE)
CACHE(_ZNSt18__moneypunct_cacheIcLb1EE)
CACHE(_ZNSt18__moneypunct_cacheIwLb0EE)
CACHE(_ZNSt18__moneypunct_cacheIwLb1EE)

REPLACE_CXX(void, _ZNSt6locale5_Impl16_M_install_cacheEPKNS_5facetEm, "GLIBCXX_3.4.7",
            (void *locale, void *cache, size_t index));

/* The cache itself came from an ordinary new. Nothing points to it yet: the caller rereads it from the locale. */
void replacing__ZNSt6locale5_Impl16_M_install_cacheEPKNS_5facetEm(void *locale, void *cache, size_t index)
{
	if (is_tenant_memory(cache) && !is_tenant_memory(locale)) {
		size_t size = xpfo_usable_size(cache);
		void *moved = host_alloc(size, 0, false);

		if (!moved)
			xpfo_private_die("malloc has no memory for the cache of a C++ locale");
		memcpy(moved, cache, size);
		xpfo_free(cache);
		cache = moved;
	}
	NEXT_CXX(_ZNSt6locale5_Impl16_M_install_cacheEPKNS_5facetEm)(locale, cache, index);
}

/* The buffer of a file stream is where the stream is, so a global one can be opened inside a tenant. */
SCOPED(_ZNSt13basic_filebufIcSt11char_traitsIcEE27_M_allocate_internal_bufferEv, !is_tenant_memory(file), (void *file),
       (file))
SCOPED(_ZNSt13basic_filebufIwSt11char_traitsIwEE27_M_allocate_internal_bufferEv, !is_tenant_memory(file), (void *file),
       (file))

/* ios_base::register_callback(), for a stream such as std::cout. */
SCOPED(_ZNSt8ios_base17register_callbackEPFvNS_5eventERS_iEi, !is_tenant_memory(stream),
       (void *stream, void *callback, int index), (stream, callback, index))

REPLACE_CXX(void *, _ZNSt8ios_base13_M_grow_wordsEib, "GLIBCXX_3.4", (void *stream, int index, bool is_iword));

/* ios_base::iword() and pword(), likewise. */
void *replacing__ZNSt8ios_base13_M_grow_wordsEib(void *stream, int index, bool is_iword)
{
	HOST_SCOPE_IF(!is_tenant_memory(stream));

	return NEXT_CXX(_ZNSt8ios_base13_M_grow_wordsEib)(stream, index, is_iword);
}

REPLACE_CXX(bool, _ZNSt8ios_base15sync_with_stdioEb, "GLIBCXX_3.4", (bool sync));

/* It gives the standard streams buffers of their own. */
bool replacing__ZNSt8ios_base15sync_with_stdioEb(bool sync)
{
	HOST_SCOPE;

	return NEXT_CXX(_ZNSt8ios_base15sync_with_stdioEb)(sync);
}
