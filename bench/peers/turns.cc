// SPDX-License-Identifier: MIT
// Runs the sides of a row in turns, each in a process of its own.
#include "turns.h"

#include "common/check.h"
#include "common/cpus.h"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <iterator>
#include <list>
#include <memory>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace peers
{
namespace
{

using bench::check_sys;

// Shared memory that a side writes before it stops or exits.
struct Mailbox {
	Figure figures[8];
	size_t count;
	char error[512];
	bool skipped;
};

Mailbox *outbox; // in a side's process

[[noreturn]] void run_side(const Side &side, Mailbox *mailbox)
{
	outbox = mailbox;
	try {
		check_sys(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
		side.run();
		expect(false, "it took no turn");
	} catch (const std::exception &error) {
		outbox->skipped = dynamic_cast<const Skipped *>(&error) != nullptr;
		snprintf(outbox->error, sizeof outbox->error, "%s", error.what());
	}
	_exit(1);
}

class Process
{
public:
	// Returns once the side is set up and has stopped.
	explicit Process(const Side &side) : name_(side.name)
	{
		mailbox_.reset(static_cast<Mailbox *>(map_shared(sizeof(Mailbox))));
		pid_ = check_sys(fork(), "fork");
		if (pid_ == 0)
			run_side(side, mailbox_.get());
		await_stop();
	}

	Process(const Process &) = delete;
	Process &operator=(const Process &) = delete;

	~Process()
	{
		if (pid_ > 0 && kill(pid_, SIGKILL) == 0)
			waitpid(pid_, nullptr, 0);
	}

	Figures turn()
	{
		check_sys(kill(pid_, SIGCONT), "kill");
		await_stop();
		return {mailbox_->figures, mailbox_->figures + mailbox_->count};
	}

private:
	struct Unmap {
		void operator()(Mailbox *mailbox) const { munmap(mailbox, sizeof *mailbox); }
	};

	void await_stop()
	{
		int status = 0;
		check_sys(waitpid(pid_, &status, WUNTRACED), "waitpid");
		if (WIFSTOPPED(status))
			return;
		pid_ = 0;
		if (mailbox_->skipped)
			throw Skipped(mailbox_->error);
		throw std::runtime_error(name_ + ": " +
		                         (WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : mailbox_->error));
	}

	std::string name_;
	std::unique_ptr<Mailbox, Unmap> mailbox_;
	pid_t pid_ = 0;
};

void interleave(const Row &row, size_t first, size_t count, std::vector<Turns> &results)
{
	std::list<Process> processes;
	for (size_t side = first; side < first + count; side++)
		processes.emplace_back(row.sides[side]);
	for (int turn = 0; turn < full_or_smoke(row.turns, 1); turn++) {
		size_t side = first;
		for (Process &process : processes)
			results[side++].push_back(process.turn());
	}
}

} // namespace

void *map_shared(size_t bytes, int file, off_t offset)
{
	const int flags = MAP_SHARED | (file < 0 ? MAP_ANONYMOUS : 0);
	void *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, file, offset);
	if (memory == MAP_FAILED)
		bench::fail(errno, "mmap");
	return memory;
}

void run_row(const Row &row, std::vector<Turns> &results)
{
	const size_t together = row.apart ? 1 : row.sides.size();
	results.resize(row.sides.size());
	for (size_t first = 0; first < row.sides.size(); first += together)
		interleave(row, first, together, results);
}

void take_turns(const std::function<Figures()> &measure)
{
	const bench::Pinned pinned(0);
	for (;;) {
		check_sys(kill(getpid(), SIGSTOP), "kill");
		const Figures figures = measure();
		expect(figures.size() <= std::size(outbox->figures), "too many figures");
		std::copy(figures.begin(), figures.end(), outbox->figures);
		outbox->count = figures.size();
	}
}

} // namespace peers
