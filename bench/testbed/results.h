// SPDX-License-Identifier: MIT
// What a run measured, and its JSON file.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace bench
{

// What tells one case from another.
struct Key {
	std::string experiment;
	std::string variant;
	std::string subject; // what is compared: a policy, a primitive or a baseline
	unsigned pages = 0;  // per operation, or 0 where that means nothing
	bool huge = false;
	unsigned workers = 1;
	bool processes = false;
	bool busy = false;        // one more thread runs, on a CPU of its own
	unsigned deadline_us = 0; // of a policy that has one

	std::string shape() const; // such as "16pages,2threads"
	std::string name() const;
};

// One value per repetition, or none if it is unavailable. Equal indexes were measured in the same round.
using Series = std::vector<double>;

struct Result {
	Key key;
	std::string unavailable; // why this machine cannot run the case
	std::string error;       // or how it failed

	// Per operation.
	Series ns; // elapsed time, with all workers running at once
	Series cycles;
	Series shootdowns;
	Series revocations;
	Series bystander; // the busy thread's time for its own work, over its time when undisturbed

	// Over single operations: their latency or, where there is a horizon, their exposure.
	unsigned observations = 0;
	double p50_ns = 0;
	double p99_ns = 0;
	double max_ns = 0;
	double horizon_ns = 0; // when the probe gave up

	bool measured() const { return !ns.empty(); }
};

using Facts = std::map<std::string, std::string>;

struct Run {
	Facts machine;
	Facts settings;
	std::vector<Result> results;
};

std::string to_json(const Run &run);

// Throws an error that names the file and what is wrong with it.
Run load_run(const std::string &path);

} // namespace bench
