/* SPDX-License-Identifier: MIT */
/* Protection keys. */
#include "os/keys.h"

#include <sys/auxv.h>
#include <sys/mman.h>

#ifdef __x86_64__
#include <sys/platform/x86.h>
#endif

static atomic_uint held; /* a bit per key */

#ifdef __x86_64__
bool os_keys_present(void)
{
	return CPU_FEATURE_PRESENT(OSPKE);
}

static uint64_t read_rights(void)
{
	uint32_t bits;

	__asm__ volatile("rdpkru" : "=a"(bits) : "c"(0) : "rdx");
	return bits;
}

static void write_rights(uint64_t bits)
{
	__asm__ volatile("wrpkru" : : "a"((uint32_t)bits), "c"(0), "d"(0) : "memory");
}

/* Two bits a key: access disabled, write disabled. */
static uint64_t with_key(uint64_t bits, int key, bool allow)
{
	return (bits & ~(3ULL << 2 * key)) | (allow ? 0 : 1ULL << 2 * key);
}
#else
bool os_keys_present(void)
{
	return getauxval(AT_HWCAP2) & (1UL << 63); /* HWCAP2_POE */
}

/* The register is POR_EL0, which older assemblers do not know by name. */
static uint64_t read_rights(void)
{
	uint64_t bits;

	__asm__ volatile("mrs %0, S3_3_C10_C2_4" : "=r"(bits));
	return bits;
}

static void write_rights(uint64_t bits)
{
	__asm__ volatile("msr S3_3_C10_C2_4, %0; isb" : : "r"(bits) : "memory");
}

/* Four bits a key: read, execute and write allowed, and one reserved. */
static uint64_t with_key(uint64_t bits, int key, bool allow)
{
	return (bits & ~(15ULL << 4 * key)) | (allow ? 7ULL << 4 * key : 0);
}
#endif

unsigned os_keys_acquire(int *keys, unsigned most)
{
	unsigned n = 0;

	while (n < most && os_keys_present() && (keys[n] = pkey_alloc(0, PKEY_DISABLE_ACCESS)) > 0)
		atomic_fetch_or(&held, 1U << keys[n++]);
	return n;
}

bool os_keys_held(void)
{
	return load_relaxed(&held);
}

void os_keys_release(void)
{
	os_keys_deny_all();
	/* A key that cannot be freed stays unused, which harms nobody. */
	for (unsigned keys = atomic_exchange(&held, 0); keys; keys &= keys - 1)
		pkey_free(__builtin_ctz(keys));
}

void os_key_allow(int key)
{
	uint64_t bits = read_rights();

	/* A thread may have inherited rights to other tenants' keys. */
	for (unsigned keys = load_relaxed(&held); keys; keys &= keys - 1)
		bits = with_key(bits, __builtin_ctz(keys), __builtin_ctz(keys) == key);
	write_rights(bits);
}

void os_key_deny(int key)
{
	write_rights(with_key(read_rights(), key, false));
}

void os_keys_deny_all(void)
{
	if (os_keys_held())
		os_key_allow(OS_NO_KEY);
}

void os_rights_save(struct os_rights *rights)
{
	rights->bits = os_keys_present() ? read_rights() : 0;
}

void os_rights_restore(const struct os_rights *rights)
{
	if (os_keys_present())
		write_rights(rights->bits);
}
