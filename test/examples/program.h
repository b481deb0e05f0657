// SPDX-License-Identifier: MIT
// A program under test, a scratch folder for its files, and a client for its port.
#pragma once

#include <cstdio>
#include <string>
#include <sys/types.h>
#include <vector>

using Words = std::vector<std::string>;

class Folder
{
public:
	Folder();
	Folder(const Folder &) = delete;
	~Folder();

	// Replaces the file in one step, and returns its path.
	std::string write(const std::string &name, const std::string &contents) const;

	std::string path = "/tmp/xpfo-test-XXXXXX";
};

// Standard output and standard error come out together.
class Program
{
public:
	explicit Program(const Words &argv);
	Program(const Program &) = delete;
	~Program();

	std::string read_line();

	// Reads the rest into output. Returns the exit code, or minus the signal.
	int finish();

	pid_t pid = 0;
	std::string output;

private:
	FILE *stream;
};

struct Reply {
	int status = 0; // 0 if the connection ended first
	std::string body;

	bool operator==(const Reply &) const = default;
};

void PrintTo(const Reply &reply, std::ostream *out);

// One keep-alive connection to a port on loopback.
class Client
{
public:
	explicit Client(int port);
	Client(const Client &) = delete;
	~Client() { fclose(stream); }

	void send(const std::string &target, const std::string &method = "GET");
	void send_bytes(const std::string &bytes);

	// Sends the text again and again, until the total is reached, or the server hangs up or stops taking it.
	void flood(const std::string &text, size_t total);

	void finish_sending();
	Reply receive();
	Reply get(const std::string &target);

private:
	FILE *stream;
};
