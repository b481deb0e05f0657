// SPDX-License-Identifier: MIT
// A Lua server for one test, with its folder of scripts and a first client.
#pragma once

#include "program.h"
#include "support/harness.h"

using testing::HasSubstr;
using testing::Not;

const char counter[] = "local n = 0 function handle(query) n = n + 1 return query .. n end";
const char evaluator[] = "function handle(query) return load((query:gsub('+', ' ')))() end";

MATCHER_P2(Fails, status, why, "")
{
	return arg.status == status && arg.body.find(why) != std::string::npos;
}

inline Reply ok(const std::string &body)
{
	return {200, body};
}

class Server : public testing::Test
{
protected:
	void start(Words flags)
	{
		flags.insert(flags.begin(),
		             {LUA_SERVER, "--port=0", "--scripts", folder.path, "--time-limit-ms=20000"});
		flags.insert(flags.end(), mode.begin(), mode.end());
		server = std::make_unique<Program>(flags);
		std::string line = server->read_line(), prefix = "listening on http://127.0.0.1:";
		if (!line.starts_with(prefix))
			throw std::runtime_error(line);
		port = std::stoi(line.substr(prefix.size()));
		client = std::make_unique<Client>(port);
	}

	// So every test also checks for a clean shutdown, with no crash on the way.
	void TearDown() override
	{
		if (!server || !server->pid)
			return;
		kill(server->pid, SIGTERM);
		EXPECT_EQ(server->finish(), 0) << server->output;
		EXPECT_THAT(server->output, Not(HasSubstr("died")));
	}

	Reply get(const std::string &target) { return client->get(target); }

	// A number from the line of the statistics page that starts with the subject.
	long stat(const std::string &subject, const std::string &key)
	{
		std::string page = "\n" + get("/-/stats").body;
		std::string line = page.substr(page.find("\n" + subject + " "));
		return std::stol(line.substr(line.find(" " + key + "=") + key.size() + 2));
	}

	pid_t worker_pid(int index = 0) { return pid_t(stat("worker=" + std::to_string(index), "pid")); }

	Words mode;
	Folder folder;
	std::unique_ptr<Program> server;
	std::unique_ptr<Client> client;
	int port = 0;
};
