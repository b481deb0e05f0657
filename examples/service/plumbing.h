// SPDX-License-Identifier: MIT
// The service's options, and its messages over blocking sockets on loopback. Nothing here calls libxpfo.
//
// A message is a header of 64 bytes, "LENGTH VERB [TENANT]" padded with spaces, and then a body of that length. The
// header's size is fixed so that the service can choose the tenant before it has read a byte of the body.
#pragma once

#include <charconv>
#include <cstdio>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <sys/socket.h>
#include <system_error>
#include <unistd.h>
#include <utility>

constexpr size_t header_bytes = 64, max_body_bytes = 64 << 10;

struct Header {
	size_t length = 0;
	std::string verb, tenant;
};

struct Message {
	std::string verb, tenant, body;
};

template <typename T> bool parse_number(std::string_view text, T &number)
{
	const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
	return error == std::errc() && end == text.end();
}

struct Options {
	Options(int argc, char **argv)
	{
		for (int i = 1; i < argc; i++) {
			const std::string_view arg = argv[i];
			const auto is = [&](std::string_view name, uint16_t &value) {
				return arg.starts_with(name) && parse_number(arg.substr(name.size()), value);
			};
			if (!is("--port=", port) && !is("--backend=", backend) && !is("--hot-mib=", hot_mib))
				throw std::runtime_error("usage: service [--port=PORT] [--backend=PORT] [--hot-mib=N]");
		}
	}

	uint16_t port = 0, backend = 0;
	uint16_t hot_mib = 128; // A huge page makes a busy tenant cheaper to enter. This pays for 64 of them.
};

class Socket
{
public:
	Socket(Socket &&other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
	~Socket()
	{
		if (fd_ >= 0)
			close(fd_);
	}

	// Prints the port, since the kernel picks one in place of 0.
	static Socket listen(uint16_t port)
	{
		Socket listener = open();
		sockaddr_in address = loopback(port);
		socklen_t len = sizeof(address);

		listener.set(SOL_SOCKET, SO_REUSEADDR, 1);
		check(bind(listener.fd_, reinterpret_cast<sockaddr *>(&address), len), "bind");
		check(::listen(listener.fd_, SOMAXCONN), "listen");
		check(getsockname(listener.fd_, reinterpret_cast<sockaddr *>(&address), &len), "getsockname");
		check(printf("listening on 127.0.0.1:%u\n", ntohs(address.sin_port)), "printf");
		check(fflush(stdout), "fflush");
		return listener;
	}

	static Socket connect(uint16_t port)
	{
		Socket peer = open();
		const sockaddr_in address = loopback(port);

		peer.tune();
		check(::connect(peer.fd_, reinterpret_cast<const sockaddr *>(&address), sizeof(address)),
		      "cannot reach the backend");
		return peer;
	}

	Socket accept() const
	{
		Socket peer(check(accept4(fd_, nullptr, nullptr, SOCK_CLOEXEC), "accept"));
		peer.tune();
		return peer;
	}

	// Returns nothing if the peer has hung up.
	std::optional<Header> read_header() const
	{
		const std::string text = read(header_bytes);
		std::string length, extra;
		Header header;

		if (text.empty())
			return std::nullopt;
		std::istringstream(text) >> length >> header.verb >> header.tenant >> extra;
		if (text.size() < header_bytes || !parse_number(length, header.length) || !extra.empty())
			throw std::runtime_error("a header is LENGTH VERB TENANT, padded to 64 bytes");
		if (header.length > max_body_bytes)
			throw std::runtime_error("the body is longer than 64 KiB");
		return header;
	}

	Message read_body(const Header &header) const
	{
		Message message = {header.verb, header.tenant, read(header.length)};
		if (message.body.size() < header.length)
			throw std::runtime_error("the body is cut short");
		return message;
	}

	void write(const Message &message) const
	{
		std::string bytes = std::to_string(message.body.size()) + ' ' + message.verb + ' ' + message.tenant;
		bytes.resize(header_bytes, ' ');
		bytes += message.body;
		if (size_t(check(send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL), "send")) < bytes.size())
			throw std::runtime_error("the peer has stopped reading");
	}

	// The connection ends after this message, so a failure is only logged.
	void write_last(const Message &message) const
	try {
		write(message);
	} catch (const std::exception &error) {
		fprintf(stderr, "service: %s\n", error.what());
	}

	Message ask(const Message &request) const
	{
		write(request);
		if (const auto header = read_header())
			return read_body(*header);
		throw std::runtime_error("the backend has hung up");
	}

private:
	explicit Socket(int fd) : fd_(fd) {}

	template <typename T> static T check(T result, const char *what)
	{
		if (result < 0)
			throw std::system_error(errno, std::generic_category(), what);
		return result;
	}

	static Socket open() { return Socket(check(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket")); }
	static sockaddr_in loopback(uint16_t port) { return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}}; }

	template <typename T> void set(int level, int option, T value) const
	{
		check(setsockopt(fd_, level, option, &value, sizeof(value)), "setsockopt");
	}

	// A peer that goes quiet loses its thread after a minute.
	void tune() const
	{
		set(SOL_SOCKET, SO_RCVTIMEO, timeval{60, 0});
		set(SOL_SOCKET, SO_SNDTIMEO, timeval{60, 0});
		set(IPPROTO_TCP, TCP_NODELAY, 1);
	}

	// The result is short only if the peer has hung up or gone quiet.
	std::string read(size_t len) const
	{
		std::string bytes(len, '\0');
		if (len)
			bytes.resize(check(recv(fd_, bytes.data(), len, MSG_WAITALL), "recv"));
		return bytes;
	}

	int fd_;
};
