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
	uintptr_t anchor; // where the side has outbox. A program that starts afresh has its literals elsewhere too.
	char error[512];
	bool skipped;
};

Mailbox *outbox; // in a side's process

[[noreturn]] void run_side(const Side &side, Mailbox *mailbox)
{
	outbox = mailbox;
	outbox->anchor = reinterpret_cast<uintptr_t>(&outbox);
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

// The mailbox is inherited as the standard input.
[[noreturn]] void start_afresh(const Row &row, size_t side, int mailbox)
{
	if (dup2(mailbox, STDIN_FILENO) >= 0 && setenv("LD_PRELOAD", row.sides[side].preload, 1) == 0)
		execl("/proc/self/exe", "xpfo-peers", "--side", row.name.c_str(), std::to_string(side).c_str(),
		      smoke ? "--smoke" : nullptr, nullptr);
	perror("xpfo-peers: starting afresh");
	_exit(1);
}

class Process
{
public:
	// Returns once the side is set up and has stopped.
	Process(const Row &row, size_t side) : name_(row.sides[side].name)
	{
		const int file = check_sys(memfd_create("mailbox", MFD_CLOEXEC), "memfd_create");
		check_sys(ftruncate(file, sizeof(Mailbox)), "ftruncate");
		mailbox_.reset(static_cast<Mailbox *>(map_shared(sizeof(Mailbox), file)));
		pid_ = check_sys(fork(), "fork");
		if (pid_ == 0 && row.sides[side].preload)
			start_afresh(row, side, file);
		close(file);
		if (pid_ == 0)
			run_side(row.sides[side], mailbox_.get());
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
		Figures figures(mailbox_->figures, mailbox_->figures + mailbox_->count);
		for (Figure &figure : figures)
			figure.name += static_cast<ptrdiff_t>(reinterpret_cast<uintptr_t>(&outbox) - mailbox_->anchor);
		return figures;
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
		processes.emplace_back(row, side);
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

void resume_side(const Rows &rows, const std::string &name, size_t side)
{
	const auto row = std::ranges::find(rows, name, &Row::name);
	expect(row != rows.end(), "there is no such row");
	run_side(row->sides.at(side), static_cast<Mailbox *>(map_shared(sizeof(Mailbox), STDIN_FILENO)));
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
