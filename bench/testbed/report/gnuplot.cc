// SPDX-License-Identifier: MIT
// Turns panels into a gnuplot script, and runs it.
#include "testbed/report/gnuplot.h"
#include "testbed/measure/mapping.h"
#include "testbed/report/document.h"

#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>

namespace bench
{

namespace
{

// Okabe and Ito's colours, which stay apart for colour-blind readers.
const char *const colours[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#555555", "#e69f00", "#56b4e9"};
constexpr int markers[] = {7, 5, 13, 9, 11, 15};

// Inside single quotes gnuplot substitutes nothing, so only a quote or a newline could end the text.
std::string quote(const std::string &text)
{
	std::string out = "'";
	for (const char byte : printable(text))
		out += byte == '\'' ? "’" : byte == '&' ? "＆" : std::string(1, byte == '\n' ? ' ' : byte);
	return out + "'";
}

std::string axis_script(char name, const Axis &axis)
{
	const auto end = [](double value) { return std::isfinite(value) ? fmt::format("{:e}", value) : "*"; };
	std::vector<std::string> ticks;
	ticks.reserve(axis.ticks.size());
	for (const auto &[at, text] : axis.ticks)
		ticks.push_back(fmt::format("{} {:e}", quote(text), at));
	std::string script = fmt::format("set {0}label {1}\nset {0}range [{2}:{3}]\n", name, quote(axis.label),
	                                 end(axis.from), end(axis.to));
	if (axis.log)
		script += fmt::format("set logscale {}\n", name);
	return script + fmt::format("set {}tics nomirror out scale 0.5,0 {}\n", name,
	                            ticks.empty() ? "autofreq" : fmt::format("({})", fmt::join(ticks, ", ")));
}

std::string panel_script(const Panel &panel)
{
	std::string script = fmt::format(
		"unset label\nunset logscale\nset title {} font ',15'\nset key default\nset key {} reverse Left samplen 1\n",
		quote(panel.title), panel.legend);
	script += axis_script('x', panel.x) + axis_script('y', panel.y);
	std::vector<std::string> plots;
	for (const Curve &curve : panel.curves) {
		const char *colour = colours[curve.style % std::size(colours)];
		const int marker = markers[curve.style % std::size(markers)];
		const std::string block = fmt::format("$curve{}", plots.size());
		std::string labels;
		script += block + " << END\n";
		for (const auto &[x, y, label] : curve.points) {
			const bool has_bar = std::isfinite(y.low) && std::isfinite(y.high);
			script += fmt::format("{} {} {} {}\n", x, y.value, has_bar ? y.low : y.value,
			                      has_bar ? y.high : y.value);
			if (!label.empty())
				labels += fmt::format(
					"set label {} at {:e},{:e} offset 0.5,0.8 font ',11' textcolor '{}' front\n",
					quote(label), x, y.value, colour);
		}
		script += "END\n" + labels;
		if (panel.bar_width > 0) {
			plots.push_back(fmt::format("{} using 1:2:({}) with boxes fill solid linecolor '{}' title {}",
			                            block, panel.bar_width, colour, quote(curve.name)));
			continue;
		}
		plots.push_back(fmt::format("{} with yerrorbars linecolor '{}' pointtype 0 notitle", block, colour));
		plots.push_back(
			fmt::format("{} with {} linecolor '{}' linewidth 1.5  pointtype {} pointsize 0.9 title {}",
		                    block, curve.joined ? "linespoints" : "points", colour, marker, quote(curve.name)));
	}
	return script + fmt::format("plot {}\n", fmt::join(plots, ", "));
}

// Files rather than pipes, so that neither side can block on the other.
std::string run_gnuplot(const std::string &script)
{
	const Descriptor input(memfd_create("script", MFD_CLOEXEC), "memfd_create");
	const Descriptor output(memfd_create("svg", MFD_CLOEXEC), "memfd_create");
	if (check_sys(pwrite(input, script.data(), script.size(), 0), "write") != ssize_t(script.size()))
		fail(ENOSPC, "write");

	posix_spawn_file_actions_t actions;
	posix_spawn_file_actions_init(&actions);
	const char *const argv[] = {"gnuplot", "--default-settings", nullptr};
	pid_t child = 0;
	int error = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
	if (!error)
		error = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	if (!error)
		error = posix_spawnp(&child, argv[0], &actions, nullptr, const_cast<char **>(argv), environ);
	posix_spawn_file_actions_destroy(&actions);
	if (error)
		fail(error, "cannot run gnuplot", "Debian's package is gnuplot-nox");
	int status = 0;
	check_sys(waitpid(child, &status, 0), "waitpid");
	if (status != 0)
		throw std::runtime_error("gnuplot failed");

	std::string svg(check_sys(lseek(output, 0, SEEK_END), "lseek"), '\0');
	svg.resize(check_sys(pread(output, svg.data(), svg.size(), 0), "read"));
	return svg;
}

} // namespace

std::string draw(std::vector<Panel> panels, int height)
{
	for (Panel &panel : panels) {
		for (Curve &curve : panel.curves)
			std::erase_if(curve.points,
			              [](const Point &point) { return !std::isfinite(point.x + point.y.value); });
		std::erase_if(panel.curves, [](const Curve &curve) { return curve.points.empty(); });
	}
	std::erase_if(panels, [](const Panel &panel) { return panel.curves.empty(); });
	if (panels.empty())
		return "";

	std::string script = fmt::format(
		"set encoding utf8\n"
		"set terminal svg size 1080,{} dynamic noenhanced font 'Helvetica,13' background 'white'\n"
		"set border 3 linecolor '#4a5565'\nset grid linetype 1 linecolor '#e6eaef'\nset errorbars small\n"
		"set multiplot layout 1,{}\n",
		height, panels.size());
	for (const Panel &panel : panels)
		script += panel_script(panel);
	return run_gnuplot(script + "unset multiplot\n");
}

} // namespace bench
