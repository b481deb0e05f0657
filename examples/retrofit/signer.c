/* SPDX-License-Identifier: MIT */
/*
 * Keeps private keys in tenants, and OpenSSL's shared state out of them.
 *
 * OpenSSL makes shared state lazily, in whichever heap is current, and the next tenant would fault on it. There are
 * three kinds. What is made once for the process, signer_init() makes. What is made once for each thread, enter() makes
 * in a host scope. Error records and caches can be made by any call, so the hooks tell them by their source file.
 */
#include "signer.h"

#include <errno.h>
#include <openssl/decoder.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <string.h>
#include <unistd.h>
#include <xpfo/hooks.h>

#define PEM_MAX (32 << 10)   /* an RSA key of 16,384 bits takes 13 KiB */
#define STACK_USE (32 << 10) /* more than OpenSSL takes to parse a key or sign */

/* Anything not listed goes to the tenant, so a gap here is a fault with a report, and never a silent leak. */
static bool is_shared_state(const char *file)
{
	static const char *const sources[] = {
		"crypto/err/",      /* each thread's error records */
		"crypto/property/", /* the cache of fetched algorithms */
		"crypto/ex_data.c", /* callbacks, registered at the first encrypted key */
		"crypto/lhash/",    /* containers for all of these, which hold only pointers */
		"crypto/stack/",
	};

	for (size_t i = 0; file && i < sizeof(sources) / sizeof(*sources); i++)
		if (strstr(file, sources[i]))
			return true;
	return false;
}

static void *hook_realloc(void *ptr, size_t size, const char *file, int line)
{
	bool shared = is_shared_state(file);

	(void)line;
	if (shared)
		xpfo_host_scope_begin();
	ptr = xpfo_hook_realloc(ptr, size);
	if (shared)
		xpfo_host_scope_end();
	return ptr;
}

static void *hook_malloc(size_t size, const char *file, int line)
{
	return hook_realloc(NULL, size, file, line);
}

static void hook_free(void *ptr, const char *file, int line)
{
	(void)file, (void)line;
	xpfo_hook_free(ptr);
}

static int no_passphrase(char *buffer, int size, int writing, void *arg)
{
	(void)buffer, (void)size, (void)writing, (void)arg;
	return -1;
}

static EVP_PKEY *parse(const char *pem, size_t len)
{
	BIO *source = BIO_new_mem_buf(pem, (int)len);
	EVP_PKEY *key = source ? PEM_read_bio_PrivateKey(source, NULL, no_passphrase, NULL) : NULL;

	BIO_free(source);
	return key;
}

static bool sign(EVP_PKEY *key, const void *message, size_t message_len, unsigned char *signature, size_t *len)
{
	EVP_MD_CTX *context = EVP_MD_CTX_new();
	bool done = context && EVP_DigestSignInit_ex(context, NULL, NULL, NULL, NULL, key, NULL) == 1 &&
	            EVP_DigestSign(context, signature, len, message, message_len) == 1;

	EVP_MD_CTX_free(context);
	return done;
}

/* The first use of an operation builds all of its algorithms, so one throwaway key stands for every type. */
static bool rehearse(void)
{
	unsigned char signature[128];
	size_t len = sizeof(signature);
	EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
	bool done = key && sign(key, "", 0, signature, &len);

	EVP_PKEY_free(key);
	EVP_PKEY_free(parse("-", 1));

	/* An OpenSSL built without file names would defeat is_shared_state(). */
	const char *file = "";
	done = done && ERR_peek_error_line(&file, NULL) != 0 && *file;
	ERR_clear_error();
	return done;
}

bool signer_init(void)
{
	uint64_t tables = OPENSSL_INIT_LOAD_CONFIG | OPENSSL_INIT_LOAD_CRYPTO_STRINGS | OPENSSL_INIT_ADD_ALL_CIPHERS |
	                  OPENSSL_INIT_ADD_ALL_DIGESTS;

	return CRYPTO_set_mem_functions(hook_malloc, hook_realloc, hook_free) == 1 &&
	       OPENSSL_init_crypto(tables, NULL) == 1 && rehearse();
}

static bool enter(struct xpfo_tenant *tenant)
{
	if (xpfo_enter(tenant) != 0)
		return false;

	/* This thread's error queue and random generators outlive the visit, and are freed when the thread exits. */
	xpfo_host_scope_begin();
	ERR_clear_error();
	bool ready = RAND_get0_private(NULL) && RAND_get0_public(NULL);
	xpfo_host_scope_end();

	if (!ready)
		xpfo_leave();
	return ready;
}

/* Stacks are shared by all tenants, and OpenSSL's dead frames may hold values computed from the key. */
static __attribute__((noinline, no_sanitize_address)) void wipe_stack_and_leave(void)
{
	char dead_frames[STACK_USE];

	explicit_bzero(dead_frames, sizeof(dead_frames));
	xpfo_leave();
}

/* Returns the length, or 0 on an error or if the file fills the buffer. stdio would keep a copy in host memory. */
static size_t read_all(int fd, char *buffer, size_t size)
{
	for (size_t len = 0; len < size;) {
		ssize_t got = read(fd, buffer + len, size - len);
		if (got == 0)
			return len;
		if (got > 0)
			len += (size_t)got;
		else if (errno != EINTR)
			break;
	}
	return 0;
}

EVP_PKEY *signer_load(struct xpfo_tenant *tenant, int fd)
{
	if (!enter(tenant))
		return NULL;

	char *pem = OPENSSL_malloc(PEM_MAX);
	EVP_PKEY *key = pem ? parse(pem, read_all(fd, pem, PEM_MAX)) : NULL;
	OPENSSL_clear_free(pem, PEM_MAX);
	wipe_stack_and_leave();
	return key;
}

bool signer_sign(struct xpfo_tenant *tenant, EVP_PKEY *key, const void *message, size_t message_len,
                 unsigned char *signature, size_t *len)
{
	if (!enter(tenant))
		return false;

	bool done = sign(key, message, message_len, signature, len);
	wipe_stack_and_leave();
	return done;
}

bool signer_free(struct xpfo_tenant *tenant, EVP_PKEY *key)
{
	if (!enter(tenant))
		return false;

	EVP_PKEY_free(key);
	xpfo_leave();
	return true;
}
