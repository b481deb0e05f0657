// SPDX-License-Identifier: MIT
// Names cases, and reads and writes results.json.
#include "testbed/results.h"
#include "common/check.h"

#include <fmt/core.h>
#include <fstream>
#include <json/json.h>
#include <set>

namespace bench
{

namespace
{

constexpr int format_version = 1;
constexpr size_t max_file_bytes = size_t{64} << 20;

// The one list of a case's members, for reading and for writing.
void members(auto &result, auto visit)
{
	visit("experiment", result.key.experiment);
	visit("variant", result.key.variant);
	visit("subject", result.key.subject);
	visit("pages", result.key.pages);
	visit("huge", result.key.huge);
	visit("workers", result.key.workers);
	visit("processes", result.key.processes);
	visit("busy", result.key.busy);
	visit("deadline_us", result.key.deadline_us);
	visit("unavailable", result.unavailable);
	visit("error", result.error);
	visit("ns", result.ns);
	visit("cycles", result.cycles);
	visit("shootdowns", result.shootdowns);
	visit("revocations", result.revocations);
	visit("bystander", result.bystander);
	visit("observations", result.observations);
	visit("p50_ns", result.p50_ns);
	visit("p99_ns", result.p99_ns);
	visit("max_ns", result.max_ns);
	visit("horizon_ns", result.horizon_ns);
}

Json::Value encode(const auto &scalar)
{
	return scalar;
}

Json::Value encode(const Series &series)
{
	Json::Value array; // null while it is empty
	for (const double value : series)
		array.append(value);
	return array;
}

Json::Value encode(const Facts &facts)
{
	Json::Value object(Json::objectValue);
	for (const auto &[name, text] : facts)
		object[name] = text;
	return object;
}

void expect(bool holds, const std::string &where, const char *what)
{
	if (!holds)
		throw std::runtime_error(fmt::format("{} must be {}", where, what));
}

void decode(const Json::Value &json, const std::string &where, std::string &out)
{
	expect(json.isString(), where, "a string");
	out = json.asString();
}

void decode(const Json::Value &json, const std::string &where, bool &out)
{
	expect(json.isBool(), where, "true or false");
	out = json.asBool();
}

void decode(const Json::Value &json, const std::string &where, unsigned &out)
{
	expect(json.isUInt(), where, "a whole number, 0 or more");
	out = json.asUInt();
}

void decode(const Json::Value &json, const std::string &where, double &out)
{
	expect(json.isNumeric() && json.asDouble() >= 0 && json.asDouble() <= 1e18, where, "a number from 0 to 1e18");
	out = json.asDouble();
}

void decode(const Json::Value &json, const std::string &where, Series &out)
{
	expect(json.isArray() || json.isNull(), where, "an array or null");
	for (const Json::Value &value : json)
		decode(value, "each of " + where, out.emplace_back());
}

void decode(const Json::Value &json, const std::string &where, Facts &out)
{
	expect(json.isObject(), where, "an object");
	for (const std::string &name : json.getMemberNames())
		decode(json[name], fmt::format("{}.{}", where, name), out[name]);
}

Result decode_case(const Json::Value &json, const std::string &where)
{
	Result result;
	expect(json.isObject(), where, "an object");
	members(result, [&](const char *name, auto &member) { decode(json[name], where + "." + name, member); });
	for (const double ns : result.ns)
		expect(ns >= 1e-3, "each of " + where + ".ns", "at least 0.001");
	return result;
}

Run decode_run(const Json::Value &json)
{
	if (!json.isObject() || !json["format"].isInt())
		throw std::runtime_error("no format version, so not a results.json of xpfo-bench");
	if (json["format"].asInt() != format_version)
		throw std::runtime_error(fmt::format("format version {}, but this xpfo-bench reads version {}",
		                                     json["format"].asInt(), format_version));
	Run run;
	decode(json["machine"], "machine", run.machine);
	decode(json["settings"], "settings", run.settings);
	expect(json["cases"].isArray(), "cases", "an array");
	std::set<std::string> names;
	for (const Json::Value &item : json["cases"]) {
		const std::string where = fmt::format("cases[{}]", run.results.size());
		run.results.push_back(decode_case(item, where));
		expect(names.insert(run.results.back().key.name()).second, where, "different from the cases before it");
	}
	return run;
}

std::string read_file(const std::string &path)
{
	std::ifstream file(path, std::ios::binary);
	std::string text;
	for (char block[65536]; file.read(block, sizeof block) || file.gcount();) {
		text.append(block, file.gcount());
		expect(text.size() <= max_file_bytes, "a results file", "at most 64 MiB");
	}
	if (!file.eof())
		fail(errno, "cannot read");
	return text;
}

Json::Value parse(const std::string &text)
{
	Json::CharReaderBuilder builder;
	Json::CharReaderBuilder::strictMode(&builder.settings_);
	builder["skipBom"] = true;
	Json::Value json;
	std::string errors;
	const std::unique_ptr<Json::CharReader> reader(builder.newCharReader());
	if (!reader->parse(text.data(), text.data() + text.size(), &json, &errors))
		throw std::runtime_error("not JSON in UTF-8: " + errors.substr(0, errors.find("\n*")));
	return json;
}

} // namespace

std::string Key::shape() const
{
	std::string text;
	if (pages)
		text = fmt::format("{}{}page{},", pages, huge ? "huge" : "", pages == 1 ? "" : "s");
	text += fmt::format("{}{}", workers, processes ? "processes" : workers == 1 ? "thread" : "threads");
	return busy ? text + "+busy" : text;
}

std::string Key::name() const
{
	return fmt::format("{}/{}/{}/{}", experiment, variant, subject, shape());
}

std::string to_json(const Run &run)
{
	Json::Value json;
	json["format"] = format_version;
	json["machine"] = encode(run.machine);
	json["settings"] = encode(run.settings);
	json["cases"] = Json::arrayValue;
	for (const Result &result : run.results) {
		Json::Value &item = json["cases"].append(Json::objectValue);
		item["name"] = result.key.name();
		members(result, [&](const char *name, const auto &member) { item[name] = encode(member); });
	}
	Json::StreamWriterBuilder builder;
	builder["precision"] = 7;
	builder["commentStyle"] = "None";
	return Json::writeString(builder, json) + "\n";
}

Run load_run(const std::string &path)
{
	try {
		return decode_run(parse(read_file(path)));
	} catch (const std::exception &error) {
		throw std::runtime_error(path + ": " + error.what());
	}
}

} // namespace bench
