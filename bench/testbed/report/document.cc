// SPDX-License-Identifier: MIT
// Lays out sections, and writes numbers for people.
#include "testbed/report/document.h"
#include "testbed/report/page.h"

#include <fmt/core.h>
#include <kainjow/mustache.hpp>
#include <utility>

namespace bench
{

namespace
{

using kainjow::mustache::data;

constexpr size_t note_width = 100;
constexpr size_t widest_column = 72; // a longer cell pushes its own row aside, and no other

size_t width_of(const std::string &text)
{
	return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xc0) != 0x80; });
}

// A cell of several lines continues in rows of its own.
std::vector<Row> unfold(const Row &row)
{
	std::vector<Row> lines;
	for (size_t column = 0; column < row.size(); column++) {
		std::istringstream cell(printable(row[column]));
		size_t line = 0;
		for (std::string text; std::getline(cell, text); line++) {
			lines.resize(std::max(lines.size(), line + 1), Row(row.size()));
			lines[line][column] = text;
		}
	}
	return lines;
}

std::string wrap(const std::string &note)
{
	std::istringstream words(printable(note));
	std::string text, line;
	for (std::string word; words >> word; line += (line.empty() ? "" : " ") + word)
		if (line.size() + word.size() >= note_width)
			text += std::exchange(line, "") + "\n";
	return line.empty() ? text : text + line + "\n";
}

std::string text_table(const Section &section)
{
	std::vector<Row> lines = unfold(section.headings);
	for (const Row &row : section.rows)
		for (const Row &line : unfold(row))
			lines.push_back(line);
	std::vector<size_t> widths(section.alignment.size());
	for (const Row &line : lines)
		for (size_t column = 0; line.size() > 1 && column < line.size(); column++)
			widths[column] = std::max(widths[column], std::min(width_of(line[column]), widest_column));

	std::string text;
	for (const Row &line : lines) {
		std::string out = line.size() == 1 ? line[0] : "";
		for (size_t column = 0; line.size() > 1 && column < line.size(); column++)
			out += section.alignment[column] == 'r' ? fmt::format("  {:>{}}", line[column], widths[column])
			                                        : fmt::format("  {:<{}}", line[column], widths[column]);
		text += out.erase(out.find_last_not_of(' ') + 1) + "\n";
	}
	return text;
}

// As an image, a plot can run no script and clash with no other plot's ids.
std::string percent_encoded(const std::string &svg)
{
	std::string url;
	for (const char byte : svg) {
		if (byte == '%' || byte == '#' || (byte & 0xe0) == 0)
			url += fmt::format("%{:02X}", int(byte));
		else
			url += byte;
	}
	return url;
}

data text_or_false(const std::string &text)
{
	return text.empty() ? data(false) : data(printable(text));
}

data html_cells(const Section &section, const Row &row)
{
	data cells(data::type::list);
	for (size_t column = 0; row.size() > 1 && column < row.size(); column++) {
		data cell("text", printable(row[column]));
		cell.set("align", section.alignment.substr(column, 1));
		cells.push_back(cell);
	}
	return cells;
}

data html_section(const Section &section)
{
	data rows(data::type::list);
	for (const Row &row : section.rows) {
		data item("cells", html_cells(section, row));
		item.set("group", text_or_false(row.size() == 1 ? row[0] : ""));
		rows.push_back(item);
	}
	std::string id = section.title;
	std::replace(id.begin(), id.end(), ' ', '-');

	data item("title", section.title);
	item.set("id", id);
	item.set("note", text_or_false(section.note));
	item.set("svg", text_or_false(percent_encoded(section.svg)));
	item.set("folded", section.folded);
	item.set("columns", std::to_string(section.alignment.size()));
	item.set("headings", html_cells(section, section.headings));
	item.set("has_rows", !section.rows.empty());
	item.set("rows", rows);
	return item;
}

} // namespace

std::string to_text(const std::vector<Section> &sections)
{
	std::string text;
	for (const Section &section : sections)
		if (!section.rows.empty())
			text += fmt::format("== {} ==\n{}\n{}\n", section.title, wrap(section.note),
			                    text_table(section));
	return text;
}

std::string to_html(const std::string &subtitle, const std::vector<Section> &sections)
{
	data list(data::type::list);
	for (const Section &section : sections)
		if (!section.rows.empty() || !section.svg.empty())
			list.push_back(html_section(section));
	data page("sections", list);
	page.set("subtitle", printable(subtitle));
	return kainjow::mustache::mustache(page_template).render(page);
}

std::string printable(std::string text)
{
	for (char &byte : text)
		if (((byte & 0xe0) == 0 && byte != '\n') || byte == 0x7f)
			byte = ' ';
	return text;
}

std::string show_number(double value, const char *unit)
{
	if (std::isnan(value))
		return "unavailable";
	const double size = std::abs(value);
	const int decimals = size == 0 || size >= 99.95 ? 0
	                     : size >= 9.995            ? 1
	                     : size >= 0.1              ? 2
	                     : size >= 0.01             ? 3
	                                                : 4;
	return fmt::format("{:.{}f}{}", value, decimals, unit);
}

std::string show_time(double ns)
{
	return ns >= 1e6   ? show_number(ns / 1e6, " ms")
	       : ns >= 1e3 ? show_number(ns / 1e3, " µs")
	                   : show_number(ns, " ns");
}

std::string show_ratio(double ratio)
{
	return std::isinf(ratio) ? "∞" : show_number(ratio, "x");
}

std::string show_interval(const Estimate &ratio)
{
	if (std::isnan(ratio.low))
		return std::isnan(ratio.value) ? "" : "too few rounds";
	return ratio.low == ratio.high && std::isinf(ratio.low)
	               ? ""
	               : show_ratio(ratio.low) + " to " + show_ratio(ratio.high);
}

std::string show_exposure(const Result &result, double ns)
{
	return ns == 0 ? "none" : ns >= result.horizon_ns ? "over " + show_time(result.horizon_ns) : show_time(ns);
}

} // namespace bench
