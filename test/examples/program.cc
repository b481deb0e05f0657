// SPDX-License-Identifier: MIT
// Runs programs and talks to them.
#include "program.h"

#include <csignal>
#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <netinet/in.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <system_error>
#include <unistd.h>
#include <utility>

static void need(bool ok, const char *what)
{
	if (!ok)
		throw std::system_error(errno, std::generic_category(), what);
}

static std::string line_of(FILE *stream)
{
	std::string line;
	for (int c; !line.ends_with('\n') && (c = getc(stream)) != EOF;)
		line += static_cast<char>(c);
	return line;
}

Folder::Folder()
{
	need(mkdtemp(path.data()), "mkdtemp");
}

Folder::~Folder()
{
	std::filesystem::remove_all(path);
}

std::string Folder::write(const std::string &name, const std::string &contents) const
{
	std::ofstream(path + "/.new") << contents;
	std::filesystem::rename(path + "/.new", path + "/" + name);
	return path + "/" + name;
}

Program::Program(const Words &argv)
{
	std::vector<char *> words(argv.size() + 1);
	posix_spawn_file_actions_t actions;
	int ends[2];

	for (size_t i = 0; i < argv.size(); i++)
		words[i] = const_cast<char *>(argv[i].c_str());
	need(pipe2(ends, O_CLOEXEC) == 0, "pipe2");
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
	errno = posix_spawn(&pid, argv.at(0).c_str(), &actions, nullptr, words.data(), environ);
	need(errno == 0, "posix_spawn");
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	stream = fdopen(ends[0], "r");
	need(stream, "fdopen");
}

Program::~Program()
{
	if (pid && kill(pid, SIGKILL) == 0)
		waitpid(pid, nullptr, 0);
	fclose(stream);
}

std::string Program::read_line()
{
	return line_of(stream);
}

int Program::finish()
{
	int status;

	for (std::string line; !(line = read_line()).empty();)
		output += line;
	need(waitpid(std::exchange(pid, 0), &status, 0) > 0, "waitpid");
	return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

void PrintTo(const Reply &reply, std::ostream *out)
{
	*out << reply.status << ' ' << reply.body.substr(0, 1000);
}

Client::Client(int port)
{
	sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
	timeval patience = {30, 0};
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	need(fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) == 0 &&
	             connect(fd, reinterpret_cast<sockaddr *>(&address), sizeof(address)) == 0,
	     "connect");
	stream = fdopen(fd, "r");
	need(stream, "fdopen");
}

void Client::send(const std::string &target, const std::string &method)
{
	send_bytes(method + " " + target + " HTTP/1.1\r\nHost: localhost\r\n\r\n");
}

void Client::send_bytes(const std::string &bytes)
{
	need(::send(fileno(stream), bytes.data(), bytes.size(), MSG_NOSIGNAL) == ssize_t(bytes.size()), "send");
}

void Client::flood(const std::string &text, size_t total)
{
	pollfd room = {fileno(stream), POLLOUT, 0};
	std::string block;

	while (block.size() < 100000)
		block += text;
	for (size_t done = 0; done < total;) {
		size_t offset = done % block.size();
		int ready = poll(&room, 1, 200);

		need(ready >= 0, "poll");
		if (!ready)
			return;
		ssize_t sent = ::send(room.fd, &block[offset], block.size() - offset, MSG_NOSIGNAL | MSG_DONTWAIT);
		if (sent < 0 && (errno == ECONNRESET || errno == EPIPE))
			return;
		need(sent > 0 || errno == EAGAIN, "send");
		done += sent > 0 ? sent : 0;
	}
}

void Client::finish_sending()
{
	need(shutdown(fileno(stream), SHUT_WR) == 0, "shutdown");
}

Reply Client::receive()
{
	std::string line = line_of(stream);
	if (line.empty())
		return {};

	Reply reply = {std::stoi(line.substr(sizeof("HTTP/1.1"))), ""};
	bool has_length = false;
	while ((line = line_of(stream)).size() > 2) {
		if (line.starts_with("Content-Length:")) {
			reply.body.resize(std::stoul(line.substr(sizeof("Content-Length:"))));
			has_length = true;
		}
	}
	reply.body.resize(fread(reply.body.data(), 1, reply.body.size(), stream));
	while (!has_length && !(line = line_of(stream)).empty()) // in HTTP/1.0, the body may end with the connection
		reply.body += line;
	return reply;
}

Reply Client::get(const std::string &target)
{
	send(target);
	return receive();
}
