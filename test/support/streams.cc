// SPDX-License-Identifier: MIT
// Moves the standard streams to other descriptors, and back.
#include "streams.h"

#include <cstdio>
#include <fcntl.h>
#include <system_error>
#include <unistd.h>

namespace
{

// Where each stream has gone, or -1.
int moved_to[] = {-1, -1, -1};

FILE *stream_on(int descriptor, int buffering)
{
	FILE *stream = fdopen(descriptor, "w");
	if (!stream || setvbuf(stream, nullptr, buffering, 0) != 0)
		throw std::system_error(errno, std::generic_category(), "moving a standard stream");
	return stream;
}

} // namespace

void close_standard_streams()
{
	fflush(nullptr);
	for (int stream = 0; stream <= STDERR_FILENO; stream++) {
		moved_to[stream] = fcntl(stream, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
		close(stream);
	}
	stdout = stream_on(moved_to[STDOUT_FILENO], _IOLBF);
	stderr = stream_on(moved_to[STDERR_FILENO], _IONBF);
}

BorrowedStreams::BorrowedStreams()
{
	for (int stream = 0; stream <= STDERR_FILENO; stream++)
		if (moved_to[stream] >= 0 && fcntl(stream, F_GETFD) < 0 && dup2(moved_to[stream], stream) == stream)
			borrowed.push_back(stream);
}

BorrowedStreams::~BorrowedStreams()
{
	for (const int stream : borrowed)
		close(stream);
}
