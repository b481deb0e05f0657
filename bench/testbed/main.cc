// SPDX-License-Identifier: MIT
// xpfo-bench: its three commands, and the files that they write.
#include "testbed/experiments/experiments.h"
#include "testbed/measure/machine.h"
#include "testbed/measure/rounds.h"
#include "testbed/report/compare.h"
#include "testbed/report/sections.h"

#include <algorithm>
#include <filesystem>
#include <fmt/core.h>
#include <fstream>
#include <unistd.h>

namespace bench
{

namespace
{

constexpr double tolerable_load_percent = 10;

void complain(const std::exception &error)
{
	fmt::print(stderr, "xpfo-bench: {}\n", printable(error.what()));
}

// Before anything is measured, so that no run is lost to a typing mistake.
void make_directory(const std::string &path)
{
	std::error_code error;
	std::filesystem::create_directories(path, error);
	if (error || access(path.c_str(), W_OK | X_OK) != 0)
		fail(error ? error.value() : errno, ("cannot write to " + path).c_str());
}

// A full disk leaves the old file as it was.
void save(const std::string &path, const std::string &text)
{
	const std::string draft = path + ".part";
	std::ofstream file(draft, std::ios::binary);
	file << text;
	file.close();
	if (!file || rename(draft.c_str(), path.c_str()) != 0) {
		const int error = errno;
		unlink(draft.c_str());
		fail(error, ("cannot write " + path).c_str());
	}
	fmt::print(stderr, "wrote {}\n", printable(path));
}

void present(Run &run, const Options &options)
{
	fmt::print("{}", to_text(terminal_sections(run, options.ratios)));
	fflush(stdout);
	if (options.out.empty())
		return;
	const std::vector<Section> sections = page_sections(run);
	save(options.out + "/report.html", to_html(run.machine["CPU"] + "; " + run.machine["kernel"], sections));
	if (!sections.front().svg.empty())
		save(options.out + "/cost-exposure.svg", sections.front().svg);
}

template <typename T> void narrow(std::vector<T> &items, const Options &options)
{
	std::erase_if(items, [&](const T &item) {
		return !options.selects(item.key) || (options.ratios && !behind_a_ratio(item.key));
	});
	if (items.empty())
		throw std::runtime_error("no case is selected; --list shows their names");
}

Exit measure_command(const Options &options)
{
	std::vector<Case> cases = plan_cases(options);
	narrow(cases, options);
	if (options.list) {
		for (const Case &each : cases)
			fmt::print("{}\n", each.key.name());
		return EXIT_GOOD;
	}
	const Interference interference;
	Run run = {describe_machine(), options.describe(), run_rounds(cases, options)};
	size_t rounds = 0;
	for (const Result &result : run.results)
		rounds = std::max(rounds, result.ns.size());
	run.settings["rounds"] = std::to_string(rounds);
	const double taken = interference.percent();
	run.machine["other load"] =
		std::isnan(taken) ? "unavailable" : fmt::format("{:.0f}% of the CPUs in use", taken);

	if (!options.out.empty())
		save(options.out + "/results.json", to_json(run));
	present(run, options);
	if (taken > tolerable_load_percent)
		fmt::print(stderr, "xpfo-bench: other work took {:.0f}% of the CPUs; do not trust these figures\n",
		           taken);
	return std::ranges::all_of(run.results, &std::string::empty, &Result::error) ? EXIT_GOOD : EXIT_BAD;
}

Run load_selected(const std::string &path, const Options &options)
{
	Run run = load_run(path);
	narrow(run.results, options);
	return run;
}

// Without a baseline no commit can be judged, but a bad B is only this commit's trouble.
Exit compare_command(const Options &options)
{
	const Run a = load_selected(options.files[0], options);
	try {
		return compare(a, load_run(options.files[1]), options.threshold_percent);
	} catch (const std::exception &error) {
		complain(error);
		return EXIT_SKIP;
	}
}

Exit dispatch(const Options &options)
{
	if (options.command == Options::Command::compare)
		return compare_command(options);
	if (!options.out.empty() && !options.list)
		make_directory(options.out);
	if (options.command == Options::Command::run)
		return measure_command(options);
	Run run = load_selected(options.files[0], options);
	present(run, options);
	return EXIT_GOOD;
}

} // namespace

} // namespace bench

int main(int argc, char **argv) // NOLINT(bugprone-exception-escape): only if standard error fails too
{
	try {
		const bench::Exit status = bench::dispatch(bench::parse_options(argc, argv));
		if (fflush(stdout) != 0 || ferror(stdout))
			bench::fail(errno, "cannot write to standard output");
		return status;
	} catch (const std::exception &error) {
		bench::complain(error);
		return bench::EXIT_STOP;
	}
}
