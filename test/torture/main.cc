// SPDX-License-Identifier: MIT
// Runs threads against one pool, with random delays at the library's system calls.
#include "fuzz/audit.h"
#include "inject/intercept.h"
#include "sabotage.h"
#include "support/process.h"
#include "torture.h"

#include <chrono>
#include <cstring>
#include <getopt.h>
#include <thread>
#include <vector>

namespace
{

const char usage[] = "usage: torture [--policy NAME] [--isolation tenants|threads|closed_only] [--no-features]\n"
		     "               [--seconds N] [--threads N] [--seed N] [--late-stores]\n"
		     "               [--without revocation|close|wipe|barrier]\n";

// However slow the machine, a run is not over before it has done this much.
constexpr unsigned long least_steps = 100;

// How often in a run the threads stand still, so that the kernel's count can be held against the pool's.
constexpr int weighings = 8;

struct Run {
	double seconds = 1;
	unsigned threads = 4, seed = 1;
};

bool find_isolation(const char *name, xpfo_isolation *out)
{
	int mode = 0;
	for (const char *known : {"tenants", "threads", "closed_only"}) {
		*out = static_cast<xpfo_isolation>(mode++);
		if (strcmp(name, known) == 0)
			return true;
	}
	return false;
}

bool read_option(int letter, Run &run, xpfo_pool_opts &opts)
{
	switch (letter) {
	case 'p':
		return xpfo_policy_find(optarg, &opts.policy) == 0;
	case 'i':
		return find_isolation(optarg, &opts.isolation);
	case 'n':
		for (unsigned feature = 0; xpfo_feature_name(static_cast<xpfo_feature>(feature)); feature++)
			opts.disabled_features |= feature == XPFO_FEATURE_KEYS ? 0 : 1U << feature;
		return true;
	case 'l':
		stores_are_late = true;
		return true;
	case 's':
		return (run.seconds = strtod(optarg, nullptr)) > 0;
	case 't':
		return (run.threads = strtoul(optarg, nullptr, 10)) > 0;
	case 'r':
		return (run.seed = strtoul(optarg, nullptr, 10)) > 0;
	case 'w':
		return take_out(optarg);
	default:
		return false;
	}
}

size_t counted_bytes(xpfo_pool *pool)
{
	xpfo_pool_stats stats = {};
	stats.size = sizeof(stats);
	CHECK(xpfo_pool_get_stats(pool, &stats) == 0, "%s", xpfo_last_error());
	return stats.bytes;
}

// Probes of freed memory are stray reads, which reading the statistics must find and return.
void weigh(Stage &stage, unsigned threads)
{
	for (stage.pausing = true; stage.paused < threads;)
		usleep(100);
	size_t held = 0, counted = 0;
	// The background thread goes on, and may add a huge page between the two counts.
	for (int tries = 0; tries == 0 || (tries < 8 && held > counted); tries++) {
		counted = counted_bytes(stage.pool);
		held = pool_memory();
	}
	CHECK(held <= counted && held <= stage.opts.max_bytes, "the kernel holds %zu bytes, and %zu are counted", held,
	      counted);
	for (stage.pausing = false; stage.paused > 0;)
		usleep(100);
}

} // namespace

extern "C" const char *__tsan_default_options()
{
	return "halt_on_error=1:atexit_sleep_ms=0";
}

void dawdle(unsigned one_in)
{
	if (random_below(one_in) == 0)
		usleep(random_below(200));
}

verdict intercept(const char *, bool)
{
	dawdle(12);
	return PROCEED;
}

int main(int argc, char **argv)
{
	static const option options[] = {
		{"policy", required_argument, nullptr, 'p'},
		{"isolation", required_argument, nullptr, 'i'},
		{"no-features", no_argument, nullptr, 'n'},
		{"seconds", required_argument, nullptr, 's'},
		{"threads", required_argument, nullptr, 't'},
		{"seed", required_argument, nullptr, 'r'},
		{"without", required_argument, nullptr, 'w'},
		{"late-stores", no_argument, nullptr, 'l'},
		{},
	};
	Run run;
	Stage stage;
	bool valid = true;
	for (int letter; valid && (letter = getopt_long(argc, argv, "", options, nullptr)) != -1;)
		valid = read_option(letter, run, stage.opts);
	if (!valid || optind < argc) {
		fputs(usage, stderr);
		return 2;
	}

	// Tight settings make the rare paths common: keys change hands, flushes combine and timers fire.
	stage.opts.size = sizeof(stage.opts);
	stage.opts.max_keys = 2;
	stage.opts.broadcast_cpus = 1;
	stage.opts.deadline_ns = 1'000'000;
	stage.opts.hot_tenants = 3;
	// All that the threads can use at once fits, so any refusal is a false one.
	stage.opts.max_bytes = (12 + 2 * run.threads) * MiB;
	CHECK(xpfo_pool_create(&stage.opts, &stage.pool) == 0, "%s", xpfo_last_error());
	for (xpfo_tenant *&tenant : stage.tenants)
		tenant = make_tenant(stage.pool);

	std::vector<std::thread> threads;
	threads.reserve(run.threads);
	for (unsigned i = 0; i < run.threads; i++)
		threads.emplace_back(work, std::ref(stage), run.seed * 1000 + i);
	for (int i = 0; i < weighings; i++) {
		std::this_thread::sleep_for(std::chrono::duration<double>(run.seconds / weighings));
		weigh(stage, run.threads);
	}
	while (stage.steps < least_steps)
		usleep(1000);
	stage.over = true;
	for (std::thread &thread : threads)
		thread.join();

	for (xpfo_tenant *tenant : stage.tenants) {
		audit(tenant);
		CHECK(xpfo_tenant_destroy(tenant) == 0, "%s", xpfo_last_error());
	}
	CHECK(counted_bytes(stage.pool) == 0 && pool_memory() == 0, "%zu bytes have no owner", pool_memory());
	CHECK(xpfo_pool_destroy(stage.pool) == 0, "%s", xpfo_last_error());
	printf("%lu steps, %lu probes and %lu forks found nothing\n", stage.steps.load(), stage.probes.load(),
	       stage.forks.load());
}
