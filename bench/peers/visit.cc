// SPDX-License-Identifier: MIT
// Rows for how the cost of a switch depends on the pages that a visit touches.
#include "random.h"
#include "tenants.h"

namespace peers
{
namespace
{

// What one visit touches.
struct Pattern {
	const char *name, *work;
	size_t random = 0; // pages that are drawn anew for each visit
	size_t fixed = 0;  // pages that are the same in every visit, spread evenly; SIZE_MAX is all of them
	bool write = false;
	size_t phase = 0; // after this many visits to each tenant, as many touch every page
};

struct Setting {
	const char *name, *work;
	unsigned disabled_features;
};

struct Population {
	size_t bytes;
	size_t tenants = 64;
};

// Touches pages as a pattern says.
class Visitor
{
public:
	Visitor(const Pattern &pattern, size_t pages) : pattern_(pattern), pages_(pages)
	{
		Random random;
		for (uint32_t &page : drawn_)
			page = random.below(pages);
	}

	void visit(void *memory, bool dense)
	{
		const size_t fixed = dense ? pages_ : std::min(pattern_.fixed, pages_);
		const size_t stride = fixed ? pages_ / fixed : 0;
		for (size_t i = 0; i < fixed; i++)
			access(memory, i * stride);
		for (size_t i = 0; i < pattern_.random && !dense; i++) {
			access(memory, drawn_[next_]);
			next_ = next_ + 1 < drawn_.size() ? next_ + 1 : 0;
		}
	}

private:
	void access(void *memory, size_t page) const
	{
		char *byte = static_cast<char *>(memory) + page * page_size_;
		if (pattern_.write)
			touch(byte);
		else
			expect(*static_cast<volatile char *>(byte) == 1, "a page lost its contents");
	}

	Pattern pattern_;
	size_t pages_, page_size_ = page_size(), next_ = 0;
	// The length is prime, so a tenant gets other pages each time that the list starts again.
	std::vector<uint32_t> drawn_ = std::vector<uint32_t>(65521);
};

template <typename Set, typename... Opts> void time_visits(const Pattern &pattern, Population population, Opts... opts)
{
	const auto [bytes, tenants] = full_or_smoke(population, {std::min(population.bytes, 256 * KiB), 2});
	need_memory(tenants * (bytes + 2 * MiB));
	const Set set(std::vector<size_t>(tenants, bytes), opts...);
	Visitor visitor(pattern, bytes / page_size());

	// A turn is made of whole cycles, so that it has as much of one phase as of the other.
	const size_t rounds = pattern.phase ? 2 * pattern.phase : 1;
	const auto cycle = [&] {
		for (size_t round = 0; round < rounds; round++) {
			for (size_t index = 0; index < set.count(); index++) {
				set.open(index);
				visitor.visit(set.memory(index), pattern.phase && round >= pattern.phase);
				set.close(index);
			}
		}
	};
	// Few of these tenants will ever be all in huge pages, so a long wait for that would be wasted.
	set.warm_up(cycle, 400ms);
	// Turns are long so that the median includes work that the library does only now and then.
	time_turns(cycle, 30ms, static_cast<double>(rounds * tenants));
}

std::string size_text(size_t bytes, const std::string &gap)
{
	return bytes < MiB ? std::to_string(bytes / KiB) + gap + "KiB" : std::to_string(bytes / MiB) + gap + "MiB";
}

} // namespace

void add_visit_rows(Rows &rows)
{
	const auto add = [&](Setting setting, Pattern pattern, Population population, Goal goal = {}) {
		xpfo_pool_opts opts{};
		opts.disabled_features = setting.disabled_features;
		rows.push_back({std::string("switch/visit/") + setting.name + "/" + pattern.name + "/" +
		                        size_text(population.bytes, ""),
		                std::string(pattern.work) + ": " + std::to_string(population.tenants) + " tenants of " +
		                        size_text(population.bytes, " ") + ", " + setting.work,
		                {{"libxpfo", [=] { time_visits<Tenants>(pattern, population, opts); }},
		                 {"a plain `mprotect` switch", [=] { time_visits<PlainMappings>(pattern, population); },
		                  goal}},
		                11});
	};

	const unsigned huge = 1U << XPFO_FEATURE_HUGE_PAGES, uffd = 1U << XPFO_FEATURE_USERFAULTFD;
	const Setting no_huge = {"nohuge", "huge pages off", huge},
		      no_uffd = {"nouffd", "huge pages and userfaultfd off", huge | uffd},
		      defaults = {"default", "default options", 0};

	const Pattern read_one = {.name = "read1", .work = "one random read per visit", .random = 1};
	const Pattern write_one = {.name = "write1", .work = "one random write per visit", .random = 1, .write = true};
	const Pattern read_eight = {.name = "read8", .work = "8 random reads per visit", .random = 8};
	const Pattern working_set = {
		.name = "fixed16", .work = "reading 16 fixed pages and a random one", .random = 1, .fixed = 16};
	const Pattern read_all = {.name = "readall", .work = "reading every page", .fixed = SIZE_MAX};
	const Pattern write_all = {.name = "writeall", .work = "writing every page", .fixed = SIZE_MAX, .write = true};
	const Pattern short_phases = {.name = "phases8",
	                              .work = "8 visits that read one page, then 8 that read all",
	                              .random = 1,
	                              .phase = 8};
	const Pattern long_phases = {.name = "phases64",
	                             .work = "64 visits that read one page, then 64 that read all",
	                             .random = 1,
	                             .phase = 64};

	const Population small = {512 * KiB}, large = {8 * MiB};
	add(no_huge, read_one, small, {Goal::faster, 2.5, 3.7});
	add(no_huge, read_one, large, {Goal::faster, 15, 30});
	for (const Population population : {small, large})
		add(no_huge, read_all, population, {Goal::at_most, 1.15, 1});
	for (const Population population : {small, large})
		add(no_huge, write_all, population, {Goal::at_most, 1.15, 1});

	for (const Setting &setting : {no_uffd, defaults})
		for (const Pattern &pattern : {read_one, read_all})
			for (const Population population : {small, large})
				add(setting, pattern, population);

	// The rest have no goals, and show whether tuning for the rows above holds elsewhere. Some have fewer tenants
	// to keep them short.
	for (const Population population : {Population{192 * KiB}, {3 * MiB}, {40 * MiB, 8}})
		add(no_huge, read_one, population);
	for (const Pattern &pattern : {write_one, read_eight, working_set})
		for (const Population population : {small, {3 * MiB}})
			add(no_huge, pattern, population);
	add(no_huge, short_phases, {3 * MiB, 16});
	add(no_huge, long_phases, {512 * KiB, 16});
}

} // namespace peers
