// SPDX-License-Identifier: MIT
// Pinning a page behind the library's back.
#pragma once

#include "scene.h"

#include <liburing.h>

// A page that the kernel has pinned behind the library's back, for I/O that completes whenever the test chooses.
class PinnedPage
{
public:
	explicit PinnedPage(char *addr) : buffer{addr, page}
	{
		const Inside inside(xpfo_owner(addr));
		has_ring = io_uring_queue_init(2, &ring, 0) == 0;
		pinned = has_ring && io_uring_register_buffers(&ring, &buffer, 1) == 0;
		must(pipe(ends));
	}
	PinnedPage(const PinnedPage &) = delete;
	~PinnedPage()
	{
		if (has_ring)
			io_uring_queue_exit(&ring);
		close(ends[0]);
		close(ends[1]);
	}

	char kernel_reads()
	{
		char byte = 0;
		io_uring_prep_write_fixed(io_uring_get_sqe(&ring), ends[1], buffer.iov_base, 1, 0, 0);
		complete();
		EXPECT_EQ(read(ends[0], &byte, 1), 1);
		return byte;
	}

	void kernel_writes(char byte)
	{
		EXPECT_EQ(write(ends[1], &byte, 1), 1);
		io_uring_prep_read_fixed(io_uring_get_sqe(&ring), ends[0], buffer.iov_base, 1, 0, 0);
		complete();
	}

	bool pinned;

private:
	void complete()
	{
		io_uring_cqe *done = nullptr;
		io_uring_submit(&ring);
		must(io_uring_wait_cqe(&ring, &done));
		must(done->res == 1 ? 0 : done->res);
		io_uring_cqe_seen(&ring, done);
	}

	iovec buffer;
	io_uring ring;
	bool has_ring;
	int ends[2];
};
