// SPDX-License-Identifier: MIT
// Rows for switches under a load that is not steady: contending threads, promotions, and a hot set that moves.
#include "random.h"
#include "tenants.h"
#include "threads.h"

#include <mutex>
#include <numeric>
#include <thread>

namespace peers
{
namespace
{

// The simplest way to keep one tenant open at a time. A mutex is not fair, which helps throughput and not waits.
class LockedMappings : public PlainMappings
{
public:
	using PlainMappings::PlainMappings;

	void open(size_t index) const
	{
		lock_.lock();
		PlainMappings::open(index);
	}

	void close(size_t index) const
	{
		PlainMappings::close(index);
		lock_.unlock();
	}

private:
	mutable std::mutex lock_;
};

// Room for a turn's samples, so that recording one takes no page fault.
std::vector<double> sample_space(size_t count)
{
	std::vector<double> samples(full_or_smoke<size_t>(count, 100));
	samples.clear();
	return samples;
}

// Each thread has one-page tenants of its own, so that the lock is what differs between the sides.
template <typename Set> void contend(size_t threads)
{
	const Set set(std::vector<size_t>(16, page_size()));
	set.warm_up([&] {
		for (size_t index = 0; index < set.count(); index++)
			visit(set, index);
	});
	take_turns([&]() -> Figures {
		std::vector<std::vector<double>> waits(threads);
		const Nanoseconds length = turn_length(150ms);
		run_threads(threads, [&](size_t thread) {
			std::vector<double> mine = sample_space(100000);
			const auto start = Clock::now();
			size_t index = thread;
			for (auto now = start; now - start < length; now = Clock::now()) {
				set.open(index);
				mine.push_back(Nanoseconds(Clock::now() - now).count());
				touch(set.memory(index));
				set.close(index);
				index = (index + threads) % set.count();
			}
			waits[thread] = std::move(mine);
		});
		std::vector<double> all;
		for (const std::vector<double> &mine : waits)
			all.insert(all.end(), mine.begin(), mine.end());
		return {{"switches", Unit::per_second, static_cast<double>(all.size()) / (length / 1s)},
		        {"p99 wait to enter", Unit::ns, quantile(all, 0.99)},
		        {"longest wait", Unit::ns, quantile(all, 1), true}};
	});
}

// Times each switch to the tenant that next() names, while more(time spent) holds.
template <typename Set, typename Next, typename More> Figures time_each(const Set &set, Next next, More more)
{
	std::vector<double> times = sample_space(1000000);
	const auto start = Clock::now();
	auto last = start;
	do {
		visit(set, next());
		const auto now = Clock::now();
		times.push_back(Nanoseconds(now - last).count());
		last = now;
	} while (more(last - start));
	return {{"mean", Unit::ns, Nanoseconds(last - start).count() / static_cast<double>(times.size())},
	        {"p99", Unit::ns, quantile(times, 0.99)},
	        {"p99.9", Unit::ns, quantile(times, 0.999)},
	        {"longest", Unit::ns, quantile(times, 1), true}};
}

std::vector<size_t> sizes_to_promote()
{
	return std::vector<size_t>(full_or_smoke(64, 2), 4 * MiB);
}

// From the first visit to cold tenants until all are in huge pages, so that no later, fast switch dilutes the tail.
void promote()
{
	const Tenants set(sizes_to_promote());
	const char *why = nullptr;
	if (xpfo_pool_feature(set.pool().get(), XPFO_FEATURE_HUGE_PAGES, &why) < 0)
		skip(why);
	size_t visits = 0;
	const auto next = [&] { return visits++ % set.count(); };
	const auto more = [&](Nanoseconds spent) {
		return spent < turn_length(5s) &&
		       (visits % 256 != 0 || stats_of(set.pool()).huge_bytes < set.count() * set.bytes(0));
	};
	const auto start = Clock::now();
	Figures figures = time_each(set, next, more); // before the pinning, which the pool's thread would inherit
	figures.push_back({"time taken", Unit::ns, Nanoseconds(Clock::now() - start).count()});
	figures.push_back({"in huge pages by then", Unit::bytes, static_cast<double>(stats_of(set.pool()).huge_bytes)});
	take_turns([&] { return figures; });
}

void never_promote()
{
	const PlainMappings set(sizes_to_promote());
	size_t visits = 0;
	take_turns([&] {
		return time_each(
			set, [&] { return visits++ % set.count(); },
			[](Nanoseconds spent) { return spent < turn_length(500ms); });
	});
}

// The worst case for shedding: the tenant has been idle, and then needs every page again.
template <typename Set> void wake_up()
{
	const Set set(std::vector<size_t>(full_or_smoke(256, 2), MiB));
	std::this_thread::sleep_for(turn_length(1s));
	const auto start = Clock::now();
	for (size_t index = 0; index < set.count(); index++) {
		set.open(index);
		touch_pages(set.memory(index), set.bytes(index));
		set.close(index);
	}
	const double mean = Nanoseconds(Clock::now() - start).count() / static_cast<double>(set.count());
	take_turns([=] { return Figures{{"mean", Unit::ns, mean}}; });
}

// A turn starts by moving every rank to another tenant, so that none of the hot set stays hot. The plain switch has
// nothing to adapt, so its turns can be short.
template <typename Set> void moving_zipf(Nanoseconds length)
{
	// Steps of the golden ratio spread the sizes evenly over any run of ranks, which makes the turns alike.
	const Sizes range = {64 * KiB, 4 * MiB, true};
	std::vector<size_t> sizes(full_or_smoke(10000, 10));
	for (size_t index = 0; index < sizes.size(); index++)
		sizes[index] = range.at(std::fmod(static_cast<double>(index) * 0.6180339887, 1));
	need_memory(std::accumulate(sizes.begin(), sizes.end(), size_t{0}) * 3 / 2);

	const Set set(sizes);
	const std::vector<uint32_t> ranks = draw_zipf(set.count(), full_or_smoke(1 << 19, 1 << 8));
	size_t drawn = 0, shift = 0;
	const auto turn = [&] {
		shift += set.count() / 5 + 1;
		return time_each(
			set, [&] { return (ranks[drawn++ % ranks.size()] + shift) % set.count(); },
			[&](Nanoseconds spent) { return spent < turn_length(length); });
	};
	turn();
	take_turns(turn);
}

} // namespace

void add_load_rows(Rows &rows)
{
	const char *const plain = "a plain `mprotect` switch";
	for (const size_t threads : {2, 8})
		rows.push_back({"switch/gang/" + std::to_string(threads),
		                "switches by " + std::to_string(threads) + " threads that contend for the gang",
		                {{"libxpfo", [=] { contend<Tenants>(threads); }},
		                 {"bare `mprotect` under a mutex", [=] { contend<LockedMappings>(threads); }}},
		                5});
	rows.push_back({"switch/promotion",
	                "mean switch while 64 tenants of 4 MiB are promoted",
	                {{"libxpfo", promote}, {plain, never_promote}},
	                1});
	rows.push_back({"switch/wake",
	                "writing to every page of a 1 MiB tenant, the first time after it has idled",
	                {{"libxpfo", wake_up<Tenants>}, {plain, wake_up<PlainMappings>}},
	                1,
	                true});
	rows.push_back({"switch/zipf",
	                "10,000 tenants of 64 KiB to 4 MiB, Zipf load whose hot set moves every 3 s",
	                {{"libxpfo", [] { moving_zipf<Tenants>(3s); }},
	                 {plain, [] { moving_zipf<PlainMappings>(500ms); }, {Goal::faster, 2, 4}}},
	                3,
	                true});
}

} // namespace peers
