// SPDX-License-Identifier: MIT
// The workers of one case, as pinned threads or processes that move in step.
#pragma once

#include "testbed/measure/bystander.h"
#include "testbed/measure/case.h"

namespace bench
{

// Sums over bursts and workers. A count that is unavailable is NaN.
struct Tally {
	double cycles = 0;
	double shootdowns = 0;
	double revocations = 0;
	Bystander::Progress undisturbed, disturbed;
	std::vector<double> observed; // single operations of the first bursts
};

// The calling thread is the first worker. What any worker throws comes out of the call in progress.
class Crew
{
public:
	explicit Crew(const Case &what); // returns warmed up
	~Crew();

	// Runs one pass, and returns the length of its burst in seconds.
	double pass();

	const Tally &tally() const { return tally_; }

private:
	struct Board;
	struct Lane;
	struct Member;

	void start();
	void stop();
	void follow(size_t slot) noexcept;
	void take_part(Member &member, size_t operations);
	void lead(size_t operations);
	void meet(size_t slot);
	void open_window();
	void close_window();
	Pool make_pool() const;

	const Case &case_;
	Mapping board_, lanes_, observed_; // shared with the other processes
	Pool pool_;
	std::vector<std::thread> threads_;
	std::vector<pid_t> children_;
	std::unique_ptr<Bystander> bystander_;
	std::unique_ptr<Member> leader_;
	Bystander::Progress window_progress_;
	double window_shootdowns_ = 0;
	Tally tally_;
};

} // namespace bench
