// SPDX-License-Identifier: MIT
// Owning handles for descriptors and anonymous mappings.
#pragma once

#include "common/check.h"

#include <sys/mman.h>
#include <unistd.h>

namespace bench
{

inline size_t page_size()
{
	static const size_t size = sysconf(_SC_PAGESIZE);
	return size;
}

// Writes to each page, so that it is present, dirty and in this CPU's TLB.
inline void touch(void *addr, size_t len)
{
	for (size_t offset = 0; offset < len; offset += page_size())
		static_cast<volatile char *>(addr)[offset] = 1;
}

inline char *map(void *addr, size_t len, int prot, int flags, int fd = -1, size_t offset = 0)
{
	void *mapped = mmap(addr, len, prot, flags, fd, off_t(offset));
	if (mapped == MAP_FAILED)
		fail(errno, "mmap");
	return static_cast<char *>(mapped);
}

class Mapping
{
public:
	explicit Mapping(size_t len, int flags = MAP_PRIVATE, int prot = PROT_READ | PROT_WRITE)
	    : data_(map(nullptr, len, prot, flags | MAP_ANONYMOUS)), len_(len)
	{
	}
	Mapping(const Mapping &) = delete;
	Mapping &operator=(const Mapping &) = delete;
	~Mapping() { munmap(data_, len_); }

	template <typename T = char> T *data() const { return reinterpret_cast<T *>(data_); }

private:
	char *data_;
	size_t len_;
};

class Descriptor
{
public:
	Descriptor(long fd, const char *call) : fd_(int(check_sys(fd, call))) {}
	Descriptor(const Descriptor &) = delete;
	Descriptor &operator=(const Descriptor &) = delete;
	~Descriptor() { close(fd_); }

	operator int() const { return fd_; }

private:
	int fd_;
};

} // namespace bench
