// SPDX-License-Identifier: MIT
// Fails each call that each operation makes to the system, in turn: inject POLICY [brief|keys]
#include "trial.h"

#include <csignal>
#include <cstring>
#include <set>
#include <string_view>
#include <sys/wait.h>
#include <thread>

namespace
{

char whereabouts[200];
std::set<std::string> calls_failed;
unsigned trials;

void say_where(int)
{
	_exit(write(STDERR_FILENO, whereabouts, strlen(whereabouts)) < 0 ? 2 : 1);
}

enum Outcome {
	past_the_end = 10, // the operation makes fewer calls
	struck,
	struck_early, // at a call that can fail late too
};

// A thread of its own starts with no state in the library, and must leave none.
Outcome run_trial(const Operation &operation, const Setting &setting, Fault fault)
{
	Outcome outcome = past_the_end;
	std::thread([&] {
		Trial trial(setting, fault, operation.scope == Scope::background || operation.scope == Scope::slow);
		if (operation.scope != Scope::first_use)
			trial.furnish();
		operation.run(trial);
		trial.finish();
		if (const char *call = trial.failed_call) {
			calls_failed.insert(call);
			outcome = trial.could_fail_late ? struck_early : struck;
		}
	}).join();
	return outcome;
}

// The exit status of a child that runs body, or 1 if it was killed.
int in_child(const std::function<int()> &body)
{
	const pid_t child = fork();
	if (child == 0) {
		alarm(60);
		_exit(body());
	}
	int status = 0;
	CHECK(child > 0 && waitpid(child, &status, 0) == child, "fork");
	return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

Outcome run_in_child(const Operation &operation, const Setting &setting, Fault fault)
{
	const int status = in_child([&] { return run_trial(operation, setting, fault); });
	CHECK(status >= past_the_end && status <= struck_early, "a child failed");
	return static_cast<Outcome>(status);
}

Outcome run_and_count(const Operation &operation, const Setting &setting, Fault fault)
{
	const holdings before = holdings_without_graves();
	const size_t descriptors = open_descriptors();
	const Outcome outcome = run_trial(operation, setting, fault);
	const holdings after = holdings_without_graves();
	CHECK(after.blocks == before.blocks, "%ld blocks leaked", after.blocks - before.blocks);
	CHECK(after.mapped_bytes == before.mapped_bytes, "a mapping leaked");
	CHECK(after.threads == before.threads && after.keys == before.keys, "a thread or a key leaked");
	CHECK(open_descriptors() == descriptors, "a descriptor leaked");
	return outcome;
}

void fail_each_call(const Operation &operation, const Setting &setting)
{
	for (Fault fault = {1, FAIL};; trials++) {
		snprintf(whereabouts, sizeof(whereabouts),
		         "in \"%s\", failing call %u%s; isolation %d, disabled features %#x, flags %#x, %s\n",
		         operation.name, fault.position, fault.how == FAIL ? "" : " late", setting.opts.isolation,
		         setting.opts.disabled_features, setting.flags, setting.inside ? "inside" : "outside");
		alarm(60);
		const Outcome outcome =
			(operation.scope == Scope::first_use ? run_in_child : run_and_count)(operation, setting, fault);
		if (outcome == past_the_end)
			return;
		fault = outcome == struck_early && fault.how == FAIL ? Fault{fault.position, FAIL_LATE}
		                                                     : Fault{fault.position + 1, FAIL};
	}
}

// In the full list every pair of choices occurs: all features or none, a plain tenant or a wiping and locking one,
// inside or outside.
std::vector<Setting> settings_for(xpfo_policy policy, std::string_view extent)
{
	const bool keys = extent == "keys";
	xpfo_pool_opts full = {};
	full.size = sizeof(full);
	full.policy = policy;
	full.isolation = keys ? XPFO_ISOLATE_THREADS : XPFO_ISOLATE_TENANTS;
	full.max_keys = 1;
	full.broadcast_cpus = 1;

	xpfo_pool_opts bare = full;
	bare.isolation = keys ? XPFO_ISOLATE_THREADS : XPFO_ISOLATE_CLOSED_ONLY;
	for (unsigned feature = 0; xpfo_feature_name(static_cast<xpfo_feature>(feature)); feature++)
		bare.disabled_features |= feature == XPFO_FEATURE_KEYS ? 0 : 1U << feature;

	const unsigned secret = XPFO_TENANT_WIPE | XPFO_TENANT_LOCK;
	if (keys)
		return {{bare, 0, true}};
	if (extent == "brief")
		return {{full, 0, true}, {bare, secret, false}};
	return {{full, 0, true}, {full, secret, false}, {bare, 0, false}, {bare, secret, true}, {bare, 0, true}};
}

int try_operation(const Operation &operation, std::span<const Setting> settings)
{
	const bool first_use = operation.scope == Scope::first_use;
	// What the library keeps for the life of the process is no leak.
	if (!first_use)
		run_trial(operation, settings[0], {});
	for (const Setting &setting : first_use || operation.scope == Scope::slow ? settings.first(1) : settings)
		fail_each_call(operation, setting);
	CHECK(trials || !first_use, "the wrappers are not in place");

	printf("%4u faults in %s:", trials, operation.name);
	for (const std::string &call : calls_failed)
		printf(" %s", call.c_str());
	printf("\n");
	return fflush(stdout);
}

} // namespace

int main(int argc, char **argv)
{
	const std::string_view extent = argc > 2 ? argv[2] : "";
	xpfo_policy policy;
	if (argc < 2 || xpfo_policy_find(argv[1], &policy) != 0 ||
	    (argc > 2 && extent != "brief" && extent != "keys")) {
		fprintf(stderr, "usage: %s POLICY [brief|keys]\n", argv[0]);
		return 2;
	}
	for (const int sig : {SIGABRT, SIGALRM})
		signal(sig, say_where); // NOLINT(bugprone-signal-handler,cert-msc54-cpp,cert-sig30-c): it only writes

	const std::vector<Setting> settings = settings_for(policy, extent);
	int failures = 0;
	for (const Operation &operation : operations)
		if (operation.scope != Scope::slow || policy == XPFO_POLICY_BATCHED)
			failures += in_child([&] { return try_operation(operation, settings); }) != 0;
	return failures != 0;
}
