// SPDX-License-Identifier: MIT
// Running with descriptors 0, 1 and 2 closed.
#pragma once

#include <vector>

// Closes them. The C library's stdout and stderr, which GoogleTest prints to, go on working through other numbers.
void close_standard_streams();

// Puts back, for a scope, those that were closed and are still free. Capturing a child's output needs them.
class BorrowedStreams
{
public:
	BorrowedStreams();
	BorrowedStreams(const BorrowedStreams &) = delete;
	~BorrowedStreams();

private:
	std::vector<int> borrowed;
};
