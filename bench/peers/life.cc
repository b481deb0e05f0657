// SPDX-License-Identifier: MIT
// Rows for a tenant's whole life, against that of a minimal program's child.
#include "blocks.h"
#include "common/handles.h"
#include "threads.h"
#include "timing.h"

#include <csignal>
#include <filesystem>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace peers
{
namespace
{

using bench::check;
using bench::check_sys;

struct Life {
	size_t bytes;      // written in small blocks; 1 stands for a single block
	bool busy = false; // another thread of the process is running
};

void tenant_life(Life life)
{
	const bench::Pool pool = bench::make_pool();
	[[maybe_unused]] const auto busy = busy_thread_if(life.busy);
	time_turns([&] {
		bench::Tenant tenant = bench::make_tenant(pool);
		check(xpfo_enter(tenant.get()), "xpfo_enter");
		expect(write_blocks(xpfo_malloc, life.bytes), "xpfo_malloc failed");
		xpfo_leave();
		check(xpfo_tenant_destroy(tenant.release()), "xpfo_tenant_destroy");
	});
}

} // namespace

// The benchmark's own libraries would make its fork much slower, so minimal.c does the forking.
void minimal_lives(size_t written, bool busy, bool crash)
{
	// A batch takes milliseconds, which hides the cost of continuing and stopping the program.
	const size_t lives = full_or_smoke<size_t>(std::clamp<size_t>(16 * MiB / written, 1, 64), 1);
	const std::string program = std::filesystem::read_symlink("/proc/self/exe").replace_filename("minimal");
	const std::string count = std::to_string(lives), bytes = std::to_string(written),
			  busy_cpu = std::to_string(bench::cpus()[busy ? second_cpu() : 0]);

	const bench::Pinned both(0);
	const pid_t minimal = check_sys(fork(), "fork");
	if (minimal == 0) {
		check_sys(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
		execl(program.c_str(), "minimal", crash ? "crash" : "exit", count.c_str(), bytes.c_str(),
		      busy ? busy_cpu.c_str() : nullptr, nullptr);
		perror(program.c_str());
		_exit(1);
	}
	const auto await_stop = [&] {
		int status = 0;
		check_sys(waitpid(minimal, &status, WUNTRACED), "waitpid");
		expect(WIFSTOPPED(status), "the minimal program failed");
	};
	const auto batch = [&] {
		check_sys(kill(minimal, SIGCONT), "kill");
		await_stop();
	};
	await_stop();
	time_turns(batch, 10ms, static_cast<double>(lives));
}

void add_life_rows(Rows &rows)
{
	const auto add = [&](const char *name, const char *work, Life life, Goal goal = {}) {
		rows.push_back({name,
		                work,
		                {{"libxpfo", [=] { tenant_life(life); }},
		                 {"a minimal program's fork, the same work, and wait",
		                  [=] { minimal_lives(life.bytes, life.busy, false); }, goal}}});
	};
	add("heap/life/block", "create a tenant, write one small block, destroy", {1}, {Goal::faster, 5, 9});
	add("heap/life/200KiB", "create a tenant, write 200 KiB in small blocks, destroy", {200 * KiB});
	add("heap/life/1MiB", "the same with 1 MiB", {MiB}, {Goal::faster, 2.5, 4});
	add("heap/life/5MiB", "the same with 5 MiB", {5 * MiB});
	add("heap/life/busy/1MiB", "the same with 1 MiB, beside a busy thread", {.bytes = MiB, .busy = true});
}

} // namespace peers
