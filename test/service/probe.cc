// SPDX-License-Identifier: MIT
// Preloaded into the service, it answers questions about the process's memory, one on each line of standard input:
//
//   scan TENANT SECRET    the first mapping in which the kernel lets that tenant read the secret, if any
//   audit TENANT SECRET   how many copies the audit finds from there
//   pointers              how many host blocks point into tenants, and how many other places do
//
// The tenant "-" is the host. A secret comes with its bits flipped, so that the question leaves no copy of it.
#include "../adapters/host_scan.h"

#include <cstdio>
#include <cstring>
#include <dlfcn.h>
#include <err.h>
#include <pthread.h>
#include <xpfo/audit.h>
#include <xpfo/fault.h>

// The build without xpfo-malloc has no audit.
#pragma weak xpfo_audit_secret
#pragma weak xpfo_audit_pointers

namespace
{

struct Question {
	char verb[16], tenant[64], secret[64];
	xpfo_tenant *inside;
};

void answer_inside(void *arg)
{
	const auto *question = static_cast<Question *>(arg);

	if (strcmp(question->verb, "scan") == 0) {
		puts(find_in_host_memory({question->secret}).c_str());
		return;
	}
	char secret[sizeof(question->secret)];
	const size_t len = strlen(question->secret);
	// A byte at a time, so that no vector register holds a copy that could be saved on the stack.
	for (size_t i = 0; i < len; i++)
		static_cast<volatile char &>(secret[i]) = static_cast<char>(~question->secret[i]);
	printf("%d\n", xpfo_audit_secret(nullptr, secret, len, [](const xpfo_finding *, void *) {}, nullptr));
	explicit_bzero(secret, len);
}

int match_tenant(xpfo_tenant *tenant, void *arg)
{
	auto *question = static_cast<Question *>(arg);

	if (strcmp(xpfo_tenant_name(tenant), question->tenant) == 0)
		question->inside = tenant;
	return 0;
}

void count_pointers()
{
	int blocks = 0;
	const auto visit = [](const xpfo_finding *finding, void *count) {
		*static_cast<int *>(count) += finding->place == XPFO_PLACE_BLOCK;
	};
	const int all = xpfo_audit_pointers(nullptr, visit, &blocks);

	printf("%d %d\n", blocks, all - blocks);
}

void *answer_questions(void *pool)
{
	for (char line[256]; fgets(line, sizeof(line), stdin); fflush(stdout)) {
		Question question{};

		if (sscanf(line, "%15s %63s %63s", question.verb, question.tenant, question.secret) < 3)
			count_pointers();
		else if (strcmp(question.tenant, "-") == 0)
			answer_inside(&question);
		else if (xpfo_pool_foreach(static_cast<xpfo_pool *>(pool), match_tenant, &question) ||
		         xpfo_call(question.inside, answer_inside, &question, nullptr))
			errx(1, "the probe cannot run in %s: %s", question.tenant, xpfo_last_error());
	}
	return nullptr;
}

} // namespace

int xpfo_pool_create(const xpfo_pool_opts *opts, xpfo_pool **out)
{
	const auto real = reinterpret_cast<decltype(&xpfo_pool_create)>(dlsym(RTLD_NEXT, "xpfo_pool_create"));
	pthread_t thread;

	if (!real || real(opts, out) || pthread_create(&thread, nullptr, answer_questions, *out))
		errx(1, "the probe cannot start");
	return 0;
}
