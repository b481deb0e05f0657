// SPDX-License-Identifier: MIT
// Reads the run's settings from the environment.
#include "settings.h"

#include <algorithm>
#include <sstream>
#include <stdexcept>
#include <sys/mman.h>

std::vector<std::string> names_in(const char *variable)
{
	const char *value = getenv(variable);
	std::istringstream list(value ? value : "");
	std::vector<std::string> names;
	for (std::string name; getline(list, name, ',');)
		names.push_back(name);
	return names;
}

namespace
{

xpfo_isolation isolation_named(const std::string &name)
{
	if (name == "tenants")
		return XPFO_ISOLATE_TENANTS;
	if (name == "threads")
		return XPFO_ISOLATE_THREADS;
	if (name == "closed_only")
		return XPFO_ISOLATE_CLOSED_ONLY;
	throw std::invalid_argument("XPFO_TEST_ISOLATION: no mode is called " + name);
}

unsigned features_named(const std::string &name)
{
	unsigned mask = 0;
	for (unsigned i = 0; const char *known = xpfo_feature_name(static_cast<xpfo_feature>(i)); i++)
		if (name == "all" || name == known)
			mask |= 1U << i;
	if (!mask)
		throw std::invalid_argument("XPFO_TEST_DISABLE: no feature is called " + name);
	return mask;
}

} // namespace

xpfo_pool_opts lane_opts()
{
	xpfo_pool_opts opts{};
	opts.size = sizeof(opts);
	for (const std::string &name : names_in("XPFO_TEST_POLICY"))
		if (xpfo_policy_find(name.c_str(), &opts.policy) != 0)
			throw std::invalid_argument("XPFO_TEST_POLICY: no policy is called " + name);
	for (const std::string &name : names_in("XPFO_TEST_ISOLATION"))
		opts.isolation = isolation_named(name);
	for (const std::string &name : names_in("XPFO_TEST_DISABLE"))
		opts.disabled_features |= features_named(name);
	return opts;
}

bool required(std::string_view feature)
{
	return std::ranges::count(names_in("XPFO_TEST_REQUIRE"), feature) > 0;
}

bool machine_has_keys()
{
	static const bool answer = [] {
		// Threads inherit rights, so the probe must leave none behind.
		const int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
		return key >= 0 && pkey_free(key) == 0;
	}();
	return answer;
}
