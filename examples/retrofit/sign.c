/* SPDX-License-Identifier: MIT */
/* Signs a message with each key file that is named, each key in a tenant of its own and on a thread of its own. */
#include "example.h"
#include "signer.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <pthread.h>
#include <unistd.h>

struct job {
	struct xpfo_tenant *tenant;
	const char *path, *message;
	pthread_t thread;
	char *signature; /* in hexadecimal */
};

static void *load_and_sign(void *arg)
{
	struct job *job = arg;
	unsigned char signature[2048];
	size_t len = sizeof(signature);

	int fd = open(job->path, O_RDONLY | O_CLOEXEC);
	if (fd < 0) {
		perror(job->path);
		return NULL;
	}
	EVP_PKEY *key = signer_load(job->tenant, fd);
	close(fd);

	if (key && signer_sign(job->tenant, key, job->message, strlen(job->message), signature, &len)) {
		job->signature = OPENSSL_buf2hexstr(signature, (long)len);
	} else {
		fprintf(stderr, "%s: %s\n", job->path,
		        key ? "cannot sign" : "cannot load an unencrypted PEM private key");
		ERR_print_errors_fp(stderr);
	}
	signer_free(job->tenant, key);
	return NULL;
}

int main(int argc, char **argv)
{
	struct xpfo_pool *pool;
	int keys = argc - 2, status = 0;

	if (keys < 1) {
		fprintf(stderr, "usage: %s MESSAGE KEY.pem...\n", argv[0]);
		return 2;
	}
	if (!signer_init()) {
		fprintf(stderr, "cannot hook this OpenSSL's allocator\n");
		return 1;
	}
	must(xpfo_pool_create(NULL, &pool));

	struct job *jobs = calloc((size_t)keys, sizeof(*jobs));
	if (!jobs)
		abort();
	for (int i = 0; i < keys; i++) {
		struct xpfo_tenant_opts opts = {.size = sizeof(opts), .flags = XPFO_TENANT_WIPE | XPFO_TENANT_LOCK};

		jobs[i] = (struct job){.path = argv[i + 2], .message = argv[1]};
		must(xpfo_tenant_create(pool, &opts, &jobs[i].tenant));
		if (pthread_create(&jobs[i].thread, NULL, load_and_sign, &jobs[i]) != 0)
			abort();
	}
	for (int i = 0; i < keys; i++) {
		pthread_join(jobs[i].thread, NULL);
		if (jobs[i].signature)
			printf("%s %s\n", jobs[i].signature, jobs[i].path);
		else
			status = 1;
		OPENSSL_free(jobs[i].signature);
	}

	free(jobs);
	must(xpfo_pool_destroy(pool));
	return status;
}
