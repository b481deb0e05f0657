// SPDX-License-Identifier: MIT
// One run of one operation, in which one chosen call to the system fails.
#pragma once

#include "fuzz/model.h"
#include "intercept.h"

#include <atomic>
#include <functional>
#include <span>

// What an operation finds when it starts.
struct Setting {
	xpfo_pool_opts opts;
	unsigned flags; // of tenant a
	bool inside;    // tenant a
};

// The call to fail, counted from 1, and how.
struct Fault {
	unsigned position;
	verdict how;
};

class Trial : Saboteur
{
public:
	Trial(const Setting &start, Fault chosen, bool in_any_thread);

	// Makes two tenants that hold some of everything.
	void furnish();

	// Runs a step of the model with the fault armed, and checks what it left. If it failed, it must work next time.
	void attempt(const std::function<bool()> &step);

	// The same for a call that the model does not know, and that returns 0 or -errno.
	void attempt_call(const char *name, const std::function<int()> &call);

	// Uses everything that is left, and destroys the pool.
	void finish();

	verdict judge(const char *call, bool can_fail_late);

	const Setting setting;
	Model model;
	Tenant *a = nullptr, *b = nullptr;
	// Tenant a's eight pages, the third of four that it was given, its two blocks, and one taken from it.
	char *own = nullptr, *gift = nullptr, *small = nullptr, *large = nullptr, *taken = nullptr;
	char *host = nullptr; // four pages

	std::atomic<const char *> failed_call = nullptr;
	std::atomic<bool> could_fail_late = false;

private:
	void begin() override;
	bool end() override;
	void check();

	const Fault fault;
	const bool any_thread;
	bool armed = false, struck_before = false;
	std::atomic<unsigned> calls = 0;
};

// A step of the model, and any other call, with the fault armed. The trial is t.
#define TRY(step) t.attempt([&] { return t.model.step; })
#define TRY_CALL(call) t.attempt_call(#call, [&] { return call; })

enum class Scope {
	caller,     // the calling thread's calls fail
	background, // so do those of the library's threads
	slow,       // the same, in one setting only
	first_use,  // the caller's, in a process that has never had a pool
};

struct Operation {
	const char *name;
	void (*run)(Trial &trial);
	Scope scope = Scope::caller;
};

extern const std::span<const Operation> operations;
