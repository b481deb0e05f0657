/* SPDX-License-Identifier: MIT */
/*
 * Keeps private keys in tenants, and OpenSSL's shared state out of them.
 *
 * OpenSSL makes shared state lazily, in whichever heap is current, and the next tenant would fault on it. There are
 * three kinds. What is made once for the process, signer_init() makes. What is made once for each thread, call() makes
 * beforehand. Error records and caches can be made by any call, so the hooks tell them by their source file.
 */
#include "signer.h"

#include <errno.h>
#include <openssl/decoder.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xpfo/fault.h>
#include <xpfo/hooks.h>

#define PEM_MAX (32 << 10) /* an RSA key of 16,384 bits takes 13 KiB */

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

/* OpenSSL's dead frames may hold values computed from the key. A guarded call leaves them on the tenant's stack. */
static bool call(struct xpfo_tenant *tenant, void (*fn)(void *arg), void *arg)
{
	struct xpfo_fault fault;

	/* This thread's error queue and random generators outlive the call, and are freed when the thread exits. */
	ERR_clear_error();
	if (!RAND_get0_private(NULL) || !RAND_get0_public(NULL))
		return false;

	int err = xpfo_call(tenant, fn, arg, &fault);
	/* An abandoned call may hold one of OpenSSL's global locks, so no key can be served after it. */
	if (err == -EFAULT) {
		fprintf(stderr, "signer: %s\n", fault.message);
		abort();
	}
	return err == 0;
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

struct loading {
	int fd;
	EVP_PKEY *key;
};

static void load_inside(void *arg)
{
	struct loading *job = arg;
	char *pem = OPENSSL_malloc(PEM_MAX);

	job->key = pem ? parse(pem, read_all(job->fd, pem, PEM_MAX)) : NULL;
	OPENSSL_clear_free(pem, PEM_MAX);
}

EVP_PKEY *signer_load(struct xpfo_tenant *tenant, int fd)
{
	struct loading job = {.fd = fd};

	return call(tenant, load_inside, &job) ? job.key : NULL;
}

struct signing {
	EVP_PKEY *key;
	const void *message;
	size_t message_len;
	unsigned char *signature;
	size_t *len;
	bool done;
};

static void sign_inside(void *arg)
{
	struct signing *job = arg;

	job->done = sign(job->key, job->message, job->message_len, job->signature, job->len);
}

bool signer_sign(struct xpfo_tenant *tenant, EVP_PKEY *key, const void *message, size_t message_len,
                 unsigned char *signature, size_t *len)
{
	struct signing job = {key, message, message_len, signature, len, false};

	return call(tenant, sign_inside, &job) && job.done;
}

static void free_inside(void *key)
{
	EVP_PKEY_free(key);
}

bool signer_free(struct xpfo_tenant *tenant, EVP_PKEY *key)
{
	return call(tenant, free_inside, key);
}
