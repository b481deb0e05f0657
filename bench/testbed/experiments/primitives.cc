// SPDX-License-Identifier: MIT
// The kernel's own mechanisms, with no libxpfo in between.
#include "common/cpus.h"
#include "testbed/experiments/experiments.h"
#include "testbed/experiments/regions.h"

#include <algorithm>
#include <cstring>
#include <fcntl.h>
#include <linux/membarrier.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

namespace bench
{

namespace
{

// Newer than Debian 12's C library.
constexpr int madv_collapse = 25, madv_guard_install = 102, madv_guard_remove = 103;

constexpr int read_write = PROT_READ | PROT_WRITE;

// For the first use of something that a kernel, a CPU or a sandbox may refuse.
long require(long result, const char *call)
{
	if (result < 0)
		throw Unavailable(std::string(call) + ": " + strerror(errno));
	return result;
}

size_t huge_page_size()
{
	return page_size() / sizeof(uint64_t) * page_size(); // what one page table maps
}

// One call on each of many regions, which start out present and writable unless arrange() says otherwise.
class Primitive : public Worker
{
public:
	explicit Primitive(const Seat &seat)
	    : regions_(Regions::new_file(), seat.operations, seat.key.pages * unit(seat.key), unit(seat.key)),
	      huge_(seat.key.huge)
	{
	}

	void prepare(size_t operations) override
	{
		for (size_t index = 0; index < operations; index++) {
			undo(index);
			if (huge_) {
				touch(regions_[index], 1);
				require(advise(index, madv_collapse), "MADV_COLLAPSE");
			}
			regions_.touch(index);
			arrange(index);
		}
	}

protected:
	virtual void undo(size_t) {}
	virtual void arrange(size_t) {}

	int advise(size_t index, int advice) const { return madvise(regions_[index], regions_.len(), advice); }

	Regions regions_;

private:
	static size_t unit(const Key &key)
	{
		if (key.huge && huge_page_size() > size_t{32} << 20)
			throw Unavailable("huge pages are larger than 32 MiB");
		return key.huge ? huge_page_size() : page_size();
	}

	const bool huge_;
};

template <int From, int To> struct Mprotect : Primitive {
	using Primitive::Primitive;
	void undo(size_t index) override { regions_.protect(index, read_write); }
	void arrange(size_t index) override { regions_.protect(index, From); }
	void operate(size_t index) override { regions_.protect(index, To); }
};

template <int Advice> struct Madvise : Primitive {
	using Primitive::Primitive;
	void operate(size_t index) override { check_sys(advise(index, Advice), "madvise"); }
};

struct InstallGuard : Madvise<madv_guard_install> {
	using Madvise::Madvise;
	void undo(size_t index) override { require(advise(index, madv_guard_remove), "MADV_GUARD_REMOVE"); }
};

struct RemoveGuard : Madvise<madv_guard_remove> {
	using Madvise::Madvise;
	void arrange(size_t index) override { require(advise(index, madv_guard_install), "MADV_GUARD_INSTALL"); }
};

class Userfault : public Primitive
{
public:
	explicit Userfault(const Seat &seat)
	    : Primitive(seat),
	      uffd_(require(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY), "userfaultfd"),
	            "userfaultfd")
	{
		uffdio_api api = {.api = UFFD_API, .features = UFFD_FEATURE_WP_HUGETLBFS_SHMEM};
		require(ioctl(uffd_, UFFDIO_API, &api), "userfaultfd on a memfd");
		for (size_t index = 0; index < seat.operations; index++) {
			uffdio_register range = {{uintptr_t(regions_[index]), regions_.len()}, UFFDIO_REGISTER_MODE_WP};
			require(ioctl(uffd_, UFFDIO_REGISTER, &range), "UFFDIO_REGISTER");
		}
	}

protected:
	void protect(uintptr_t addr, bool on) const
	{
		uffdio_writeprotect change = {{addr, regions_.len()}, on ? UFFDIO_WRITEPROTECT_MODE_WP : 0};
		check_sys(ioctl(uffd_, UFFDIO_WRITEPROTECT, &change), "UFFDIO_WRITEPROTECT");
	}

	void protect(const char *region, bool on) const { protect(uintptr_t(region), on); }

	Descriptor uffd_;
};

struct UserfaultProtect : Userfault {
	using Userfault::Userfault;
	void undo(size_t index) override { protect(regions_[index], false); }
	void operate(size_t index) override { protect(regions_[index], true); }
};

struct UserfaultUnprotect : Userfault {
	using Userfault::Userfault;
	void arrange(size_t index) override { protect(regions_[index], true); }
	void operate(size_t index) override { protect(regions_[index], false); }
};

// A write that faults, and goes on once a monitor thread on the next CPU has unprotected the region.
class UserfaultMonitor : public UserfaultUnprotect
{
public:
	explicit UserfaultMonitor(const Seat &seat) : UserfaultUnprotect(seat)
	{
		monitor_ = std::thread([this, slot = seat.slot + 1] { serve(slot); });
	}

	~UserfaultMonitor() override
	{
		eventfd_write(stop_, 1);
		monitor_.join();
	}

	void operate(size_t index) override { touch(regions_[index], 1); }

private:
	// An error ends the program: the writer is stuck in its fault, and cannot be told.
	void serve(size_t slot) const
	{
		const Pinned pinned(slot);
		pollfd ready[] = {{uffd_, POLLIN}, {stop_, POLLIN}};
		while (check_sys(poll(ready, 2, -1), "poll") && !ready[1].revents) {
			uffd_msg fault{};
			if (read(uffd_, &fault, sizeof fault) == sizeof fault)
				protect(uintptr_t(fault.arg.pagefault.address), false);
			else if (errno != EAGAIN)
				fail(errno, "read from userfaultfd");
		}
	}

	Descriptor stop_{eventfd(0, EFD_CLOEXEC), "eventfd"};
	std::thread monitor_;
};

struct Membarrier : Worker {
	explicit Membarrier(const Seat &)
	{
		require(syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0), "membarrier");
	}

	void operate(size_t) override
	{
		check_sys(syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0), "membarrier");
	}
};

// The first touch of secret memory, which takes its frames out of the kernel's direct map: XPFO's own operation.
class SecretFault : public Worker
{
public:
	explicit SecretFault(const Seat &seat) : len_(seat.key.pages * page_size())
	{
		rlimit limit{};
		check_sys(getrlimit(RLIMIT_MEMLOCK, &limit), "getrlimit");
		if (seat.key.workers * seat.operations * len_ > limit.rlim_cur)
			throw Unavailable("RLIMIT_MEMLOCK is too low for memfd_secret");
	}

	void prepare(size_t operations) override
	{
		regions_.reset();
		if (operations)
			regions_ = std::make_unique<Regions>(
				require(syscall(SYS_memfd_secret, O_CLOEXEC), "memfd_secret"), operations, len_);
	}

	void operate(size_t index) override { regions_->touch(index); }

private:
	const size_t len_;
	std::unique_ptr<Regions> regions_;
};

// One protection key for all workers, since there are few. The process keeps it.
int protection_key()
{
	static const int key = pkey_alloc(0, 0);
	if (key < 0)
		throw Unavailable("this CPU or kernel has no protection key to give");
	return key;
}

struct KeyTag : Primitive {
	using Primitive::Primitive;
	void tag(size_t index, int key)
	{
		check_sys(pkey_mprotect(regions_[index], regions_.len(), read_write, key), "pkey_mprotect");
	}
	void undo(size_t index) override { tag(index, 0); }
	void operate(size_t index) override { tag(index, key_); }
	const int key_ = protection_key();
};

struct KeySwitch : Worker {
	explicit KeySwitch(const Seat &) {}
	void operate(size_t) override { check_sys(pkey_set(key_, rights_ ^= PKEY_DISABLE_ACCESS), "pkey_set"); }
	const int key_ = protection_key();
	unsigned rights_ = 0;
};

enum class Sizes {
	none,
	small,
	small_and_huge
};

struct Kind {
	const char *mechanism, *call;
	Sizes sizes;
	std::unique_ptr<Worker> (*hire)(const Seat &);
	size_t stride = 1;
	unsigned pages_per_burst = 512;
};

const Kind kinds[] = {
	{"mprotect", "close", Sizes::small_and_huge, hire<Mprotect<read_write, PROT_NONE>>},
	{"mprotect", "open", Sizes::small_and_huge, hire<Mprotect<PROT_NONE, read_write>>},
	{"mprotect", "protect", Sizes::small_and_huge, hire<Mprotect<read_write, PROT_READ>>},
	{"mprotect", "unprotect", Sizes::small_and_huge, hire<Mprotect<PROT_READ, read_write>>},
	{"userfaultfd", "protect", Sizes::small, hire<UserfaultProtect>},
	{"userfaultfd", "unprotect", Sizes::small, hire<UserfaultUnprotect>},
	{"userfaultfd", "monitor", Sizes::small, hire<UserfaultMonitor>},
	{"membarrier", "expedited", Sizes::none, hire<Membarrier>},
	{"madvise", "dontneed", Sizes::small_and_huge, hire<Madvise<MADV_DONTNEED>>},
	{"madvise", "remove", Sizes::small_and_huge, hire<Madvise<MADV_REMOVE>>},
	{"guard", "install", Sizes::small, hire<InstallGuard>},
	{"guard", "remove", Sizes::small, hire<RemoveGuard>},
	{"memfd_secret", "fault", Sizes::small, hire<SecretFault>, 1, 64},
	{"keys", "tag", Sizes::small_and_huge, hire<KeyTag>},
	{"keys", "switch", Sizes::none, hire<KeySwitch>, 64},
};

void add(Plan &plan, const Kind &kind, const Key &key)
{
	// Each region takes two of the process's mappings.
	const unsigned most = std::clamp(8192 / key.workers, 1U, 64U);
	const unsigned operations = key.huge ? 2 : std::clamp(kind.pages_per_burst / std::max(key.pages, 1U), 1U, most);
	plan.cases.push_back(
		{.key = key, .operations = operations, .stride = kind.stride, .weight = 0.4, .hire = kind.hire});
}

void add_alone_and_busy(Plan &plan, const Kind &kind, Key key, unsigned pages, bool huge = false)
{
	key.pages = pages;
	key.huge = huge;
	for (const bool busy : {false, true}) {
		key.busy = busy;
		add(plan, kind, key);
	}
}

} // namespace

void add_primitives(Plan &plan)
{
	for (const Kind &kind : kinds) {
		const std::vector<unsigned> sizes = kind.sizes == Sizes::none ? std::vector{0U} : plan.options.pages;
		const Key key = {.experiment = "primitive",
		                 .variant = kind.mechanism,
		                 .subject = kind.call,
		                 .pages = sizes.front()};
		for (const unsigned pages : sizes)
			add_alone_and_busy(plan, kind, key, pages);
		if (kind.sizes == Sizes::small_and_huge)
			add_alone_and_busy(plan, kind, key, 1, true);
		for (const Key &crew : plan.sweep_workers(key, 2))
			add(plan, kind, crew);
	}
}

} // namespace bench
