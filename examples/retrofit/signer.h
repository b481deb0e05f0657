/* SPDX-License-Identifier: MIT */
/* Signing with OpenSSL 3, with each private key in its own tenant. Call these from any thread, outside any tenant. */
#ifndef SIGNER_H
#define SIGNER_H

#include <openssl/types.h>
#include <xpfo/xpfo.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Hooks OpenSSL's allocator, so it must come before any other use of OpenSSL. */
bool signer_init(void);

/*
 * Reads an unencrypted PEM private key from fd straight into the tenant. The result points into the tenant. It is NULL
 * on failure, and OpenSSL's error queue says why if the key was at fault.
 */
EVP_PKEY *signer_load(struct xpfo_tenant *tenant, int fd);

/* Signs with the key's default digest. *len is the room in signature before, and its length after. */
bool signer_sign(struct xpfo_tenant *tenant, EVP_PKEY *key, const void *message, size_t message_len,
                 unsigned char *signature, size_t *len);

/* Frees a key. Destroying the tenant also erases it, but leaks a little host memory. */
bool signer_free(struct xpfo_tenant *tenant, EVP_PKEY *key);

#ifdef __cplusplus
}
#endif

#endif
