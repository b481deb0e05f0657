// SPDX-License-Identifier: MIT
// Reads every resident page through the kernel, which honours protection keys and which sanitizers do not watch.
#include "host_scan.h"

#include <cstdint>
#include <cstring>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace
{

class Scanner
{
public:
	explicit Scanner(const std::vector<Masked> &wanted) : secrets(wanted)
	{
		if (file < 0 || window == MAP_FAILED)
			throw std::runtime_error("no room for a scan");
	}
	Scanner(const Scanner &) = delete;
	~Scanner()
	{
		munmap(window, 2 * page);
		close(file);
	}

	bool finds_in(uintptr_t start, uintptr_t end)
	{
		std::vector<unsigned char> resident((end - start) / page);
		if (mincore(reinterpret_cast<void *>(start), end - start, resident.data()) != 0)
			return false;
		for (size_t i = 0; i < resident.size(); i++)
			if ((resident[i] & 1) && finds_in_page(start + i * page))
				return true;
		return false;
	}

private:
	// The window starts with the end of the page before, for a secret that lies across both.
	bool finds_in_page(uintptr_t addr)
	{
		if (addr - reinterpret_cast<uintptr_t>(window) < 2 * page)
			return false;

		auto *words = static_cast<uint64_t *>(window);
		memcpy(words, words + page / 8, overlap);
		if (syscall(SYS_pwrite64, file, addr, page, 0) < 0 || pread(file, words + overlap / 8, page, 0) < 0)
			return false;
		for (size_t i = overlap / 8; i < (overlap + page) / 8; i++)
			words[i] = ~words[i];

		for (const Masked &secret : secrets)
			if (memmem(words, overlap + page, secret.data(), secret.size()))
				return true;
		return false;
	}

	static constexpr size_t overlap = 64;
	const size_t page = sysconf(_SC_PAGESIZE);
	const std::vector<Masked> &secrets;
	const int file = memfd_create("scan", MFD_CLOEXEC);
	// Flipping a page that holds a masked secret unmasks it, so the window is never scanned and never reused.
	void *const window = mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
};

} // namespace

std::string toggle_mask(std::string bytes)
{
	for (char &byte : bytes)
		byte = static_cast<char>(~byte);
	return bytes;
}

std::string find_in_host_memory(const std::vector<Masked> &secrets)
{
	constexpr uintptr_t largest = uintptr_t{16} << 30; // only a sanitizer's shadow is larger
	Scanner scanner(secrets);
	std::ifstream maps("/proc/self/maps");

	for (std::string line; std::getline(maps, line);) {
		uintptr_t start = 0, end = 0;
		char dash = 0;
		std::string rights;
		std::istringstream(line) >> std::hex >> start >> dash >> end >> rights;
		if (rights.starts_with("rw") && end - start <= largest && scanner.finds_in(start, end))
			return line;
	}
	return "";
}
