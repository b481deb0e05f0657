// SPDX-License-Identifier: MIT
// Keeps each tenant's notes, which come as XML or YAML, in a SQLite database of its own once a backend approves them.
// It is ordinary blocking code. The call in serve() and two link flags put all of a request in its tenant's memory.
#include "plumbing.h"

#include <atomic>
#include <err.h>
#include <libxml/parser.h>
#include <map>
#include <mutex>
#include <sqlite3.h>
#include <thread>
#include <xpfo/xpfo.hpp>
#include <yaml.h>

constexpr size_t max_connections = 256, max_tenants = 1024, tenant_bytes = 16 << 20;

// Unlike other errors, it leaves the connection open.
struct Refusal : std::runtime_error {
	using runtime_error::runtime_error;
};

using Fields = std::map<std::string, std::string>;
template <typename T, auto release> using Owned = std::unique_ptr<T, decltype([](T *object) { release(object); })>;

template <typename T> static T allocated(T result)
{
	return result ? result : throw std::bad_alloc();
}

static Fields parse_xml(const std::string &text)
{
	const int options = XML_PARSE_NONET | XML_PARSE_IGNORE_ENC | XML_PARSE_NOERROR | XML_PARSE_NOWARNING;
	const Owned<xmlParserCtxt, xmlFreeParserCtxt> parser(allocated(xmlNewParserCtxt()));
	const Owned<xmlDoc, xmlFreeDoc> doc(
		xmlCtxtReadMemory(parser.get(), text.data(), int(text.size()), nullptr, "UTF-8", options));
	Fields fields;

	if (!doc)
		throw Refusal(std::string("bad XML: ") + allocated(parser->lastError.message));
	if (doc->intSubset) // Its entities could expand far past the bound on a body.
		throw Refusal("bad XML: a DTD is not allowed");
	for (xmlNode *node = xmlFirstElementChild(xmlDocGetRootElement(doc.get())); node;
	     node = xmlNextElementSibling(node)) {
		const std::unique_ptr<xmlChar, xmlFreeFunc> content(allocated(xmlNodeGetContent(node)), xmlFree);
		fields[reinterpret_cast<const char *>(node->name)] = reinterpret_cast<char *>(content.get());
	}
	return fields;
}

static Fields parse_yaml(const std::string &text)
{
	yaml_parser_t storage;
	allocated(yaml_parser_initialize(&storage));
	const Owned<yaml_parser_t, yaml_parser_delete> parser(&storage);
	yaml_parser_set_input_string(parser.get(), reinterpret_cast<const yaml_char_t *>(text.data()), text.size());

	// Returns the text of the next event if it is of this type. Any other event stays for the next try.
	yaml_event_t event{};
	const Owned<yaml_event_t, yaml_event_delete> pending(&event);
	const auto take = [&](yaml_event_type_t type) -> std::optional<std::string> {
		if (event.type == YAML_NO_EVENT && !yaml_parser_parse(parser.get(), &event))
			throw Refusal(std::string("bad YAML: ") + allocated(parser->problem));
		if (event.type != type)
			return std::nullopt;
		std::string scalar;
		if (type == YAML_SCALAR_EVENT)
			scalar.assign(reinterpret_cast<char *>(event.data.scalar.value), event.data.scalar.length);
		yaml_event_delete(&event);
		return scalar;
	};

	Fields fields;
	bool flat = take(YAML_STREAM_START_EVENT) && take(YAML_DOCUMENT_START_EVENT) && take(YAML_MAPPING_START_EVENT);
	while (flat && !take(YAML_MAPPING_END_EVENT)) {
		const auto name = take(YAML_SCALAR_EVENT), value = take(YAML_SCALAR_EVENT);
		flat = name && value;
		if (name && value)
			fields[*name] = *value;
	}
	if (!flat || !take(YAML_DOCUMENT_END_EVENT) || !take(YAML_STREAM_END_EVENT))
		throw Refusal("bad YAML: it must be one mapping of scalars");
	return fields;
}

// Runs one statement with its parameters bound as text, and returns the first value that it yields.
static std::optional<std::string> query(sqlite3 *db, const char *sql, std::initializer_list<std::string_view> args = {})
{
	sqlite3_stmt *prepared = nullptr;
	int status = sqlite3_prepare_v2(db, sql, -1, &prepared, nullptr), index = 0;
	const Owned<sqlite3_stmt, sqlite3_finalize> statement(prepared);

	for (const std::string_view arg : args)
		if (status == SQLITE_OK)
			status = sqlite3_bind_text(prepared, ++index, arg.data(), int(arg.size()), SQLITE_STATIC);
	if (status == SQLITE_OK)
		status = sqlite3_step(prepared);
	if (status == SQLITE_DONE)
		return std::nullopt;
	const unsigned char *value = status == SQLITE_ROW ? sqlite3_column_text(prepared, 0) : nullptr;
	if (!value)
		throw Refusal(sqlite3_errmsg(db));
	return std::string(value, value + sqlite3_column_bytes(prepared, 0));
}

// The record is the host's, as one map links all of them. The database that it points to is the tenant's.
struct Tenant {
	Tenant(xpfo_pool *pool, const std::string &name) : memory(pool, name.c_str(), tenant_bytes) {}

	sqlite3 *database()
	{
		if (!db) {
			sqlite3 *opened = nullptr;
			const int status = sqlite3_open(":memory:", &opened);
			Owned<sqlite3, sqlite3_close> fresh(opened);
			if (status != SQLITE_OK)
				throw Refusal(sqlite3_errstr(status));
			query(opened, "PRAGMA max_page_count = 1024"); // A full tenant still has room for a request.
			query(opened, "CREATE TABLE notes(title TEXT PRIMARY KEY, text TEXT)");
			db = fresh.release();
		}
		return db;
	}

	xpfo::tenant memory;
	std::mutex busy;
	sqlite3 *db = nullptr;
};

static Tenant &find_tenant(xpfo_pool *pool, const std::string &name)
{
	static std::mutex mutex;
	static auto &tenants = *new std::map<std::string, Tenant>; // Threads may still be using it at exit.
	const std::lock_guard lock(mutex);

	if (name.empty())
		throw std::runtime_error("the header names no tenant");
	if (tenants.size() == max_tenants && !tenants.contains(name))
		throw std::runtime_error("too many tenants");
	return tenants.try_emplace(name, pool, name).first->second;
}

static Message answer(const Message &request, Tenant &tenant, const std::optional<Socket> &backend)
try {
	if (request.verb == "get") {
		const auto text = query(tenant.database(), "SELECT text FROM notes WHERE title = ?", {request.body});
		return text ? Message{"ok", "", *text} : Message{"error", "", "no such note"};
	}
	if (request.verb != "xml" && request.verb != "yaml")
		throw Refusal("the verb must be xml, yaml or get");
	Fields note = request.verb == "xml" ? parse_xml(request.body) : parse_yaml(request.body);
	if (!note.contains("title") || !note.contains("text"))
		throw Refusal("a note needs a title and a text");
	if (backend) {
		const Message verdict = backend->ask(request); // Other tenants run meanwhile.
		if (verdict.verb != "ok")
			throw Refusal("the backend refuses: " + verdict.body);
	}
	query(tenant.database(), "REPLACE INTO notes VALUES(?, ?)", {note["title"], note["text"]});
	return {"ok", "", note["title"]};
} catch (const Refusal &refusal) {
	return {"error", "", refusal.what()};
}

static void serve(xpfo_pool *pool, const Socket &client, uint16_t backend_port)
try {
	const auto backend = backend_port ? std::optional(Socket::connect(backend_port)) : std::nullopt;

	while (const auto header = client.read_header()) {
		Tenant &tenant = find_tenant(pool, header->tenant);
		const std::lock_guard lock(tenant.busy); // Taken out here, it is released even if the call faults.

		xpfo::call(tenant.memory, [&] { client.write(answer(client.read_body(*header), tenant, backend)); });
	}
} catch (const std::exception &error) {
	client.write_last({"error", "", error.what()});
}

int main(int argc, char **argv)
try {
	const Options options(argc, argv);
	static std::atomic<size_t> connections;

	xmlInitParser();
	if (sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0) != SQLITE_OK) // It would take a global lock at each allocation.
		throw std::runtime_error("SQLite cannot start");
	xpfo_pool_opts opts{};
	opts.size = sizeof(opts);
	opts.hot_bytes = size_t{options.hot_mib} << 20;
	xpfo_pool *pool = nullptr; // Like the tenants, it lasts as long as the process.
	xpfo::check(xpfo_pool_create(&opts, &pool));

	for (const Socket listener = Socket::listen(options.port);;) {
		Socket client = listener.accept();
		if (connections == max_connections) {
			client.write_last({"error", "", "too many connections"});
			continue;
		}
		connections++;
		std::thread([=, client = std::move(client)] {
			serve(pool, client, options.backend);
			connections--;
		}).detach();
	}
} catch (const std::exception &error) {
	errx(1, "%s", error.what());
}
