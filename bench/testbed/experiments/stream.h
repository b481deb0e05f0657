// SPDX-License-Identifier: MIT
// Host buffers that go to a tenant one by one, as received packets would.
#pragma once

#include "common/handles.h"
#include "testbed/measure/mapping.h"

#include <cstdint>
#include <cstring>

namespace bench
{

inline constexpr char stamp = 'x';

inline void fill_and_give(const Tenant &tenant, char *buffer, size_t len)
{
	void *theirs = nullptr;
	memset(buffer, stamp, len);
	check(xpfo_give(tenant.get(), buffer, len, &theirs), "xpfo_give");
}

class Stream
{
public:
	// When interleaved, the host keeps a buffer between each two that it gives, so that no ranges merge.
	Stream(const Pool &pool, size_t pages, bool interleaved = false)
	    : pool_(pool), len_(pages * page_size()), step_(interleaved ? 2 * len_ : len_)
	{
	}

	// Starts again with a new tenant, and count buffers that are already present in the host view.
	void refill(size_t count)
	{
		tenant_.reset();
		for (size_t i = 0; step_ > len_ && i < given_; i++)
			release(i * step_ + len_, len_);
		release(given_ * step_, (count_ - given_) * step_);

		tenant_ = make_tenant(pool_, {.max_bytes = SIZE_MAX});
		given_ = 0;
		count_ = count;
		if (count)
			check(xpfo_host_alloc(pool_.get(), count * step_, &base_), "xpfo_host_alloc");
		touch(base_, count * step_);
	}

	bool empty() const { return given_ == count_; }

	// Fills the next buffer and gives it. Returns where it was in the host view.
	const char *give()
	{
		char *buffer = static_cast<char *>(base_) + given_++ * step_;
		fill_and_give(tenant_, buffer, len_);
		return buffer;
	}

	// The same, followed by a fixed amount of computing, about 10 µs, so that a deadline can pass before a queue
	// fills.
	void serve()
	{
		give();
		uint64_t state = given_;
		for (int i = 0; i < 8192; i++) {
			state = state * 6364136223846793005 + 1;
			asm volatile("" : "+r"(state));
		}
	}

	void drain() { check(xpfo_sync(pool_.get()), "xpfo_sync"); }

private:
	void release(size_t offset, size_t len)
	{
		if (len)
			check(xpfo_host_free(pool_.get(), static_cast<char *>(base_) + offset, len), "xpfo_host_free");
	}

	const Pool &pool_;
	const size_t len_, step_;
	Tenant tenant_;
	void *base_ = nullptr;
	size_t count_ = 0, given_ = 0;
};

} // namespace bench
