/* SPDX-License-Identifier: MIT */
/* Protection keys. */
#include "os/keys.h"

#include <signal.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#ifdef __x86_64__
#include <cpuid.h>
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

typedef uint32_t saved_rights;

/* The rights are part 9 of the XSAVE area. Its header marks the parts that are not all zeros. */
static saved_rights *rights_in(ucontext_t *context)
{
	char *area = (char *)context->uc_mcontext.fpregs;
	uint64_t *present = (uint64_t *)(area + 512);
	unsigned size, offset, unused[2];

	__cpuid_count(0xd, 9, size, offset, unused[0], unused[1]);
	if (!(*present & 1 << 9))
		memset(area + offset, 0, size);
	*present |= 1 << 9;
	return (saved_rights *)(area + offset);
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

typedef uint64_t saved_rights;

/* They are in one of the records that follow the general registers. A kernel that has keys always writes it. */
static saved_rights *rights_in(ucontext_t *context)
{
	struct _aarch64_ctx *record = (void *)context->uc_mcontext.__reserved;

	while (record->magic && record->magic != 0x504f4530) /* POE_MAGIC */
		record = (void *)((char *)record + record->size);
	return record->magic ? (saved_rights *)(record + 1) : NULL;
}
#endif

static bool were_open;

unsigned os_keys_acquire(int *keys, unsigned most)
{
	uint64_t before = os_keys_present() ? read_rights() : 0;
	unsigned n = 0;

	while (n < most && os_keys_present() && (keys[n] = pkey_alloc(0, PKEY_DISABLE_ACCESS)) > 0)
		atomic_fetch_or(&held, 1U << keys[n++]);
	were_open = n && read_rights() != before;
	return n;
}

bool os_keys_were_open(void)
{
	return were_open;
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

/* A thread may have inherited rights to other tenants' keys. */
static uint64_t with_only(uint64_t bits, int key)
{
	for (unsigned keys = load_relaxed(&held); keys; keys &= keys - 1)
		bits = with_key(bits, __builtin_ctz(keys), __builtin_ctz(keys) == key);
	return bits;
}

void os_key_allow(int key)
{
	write_rights(with_only(read_rights(), key));
}

bool os_key_allow_on_return(void *context, int key)
{
	saved_rights *rights = rights_in(context);

	if (!rights || *rights == with_only(*rights, key))
		return false;
	*rights = with_only(*rights, key);
	return true;
}

bool os_keys_deny_on_return(void *context)
{
	return os_key_allow_on_return(context, OS_NO_KEY);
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
