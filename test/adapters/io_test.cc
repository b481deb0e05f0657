// SPDX-License-Identifier: MIT
// I/O on closed tenants: through a ring, and through xpfo_recv() and xpfo_send().
#include "host_scan.h"
#include "support/harness.h"

#include <liburing.h>
#include <netinet/in.h>
#include <poll.h>
#include <random>
#include <sys/resource.h>
#include <sys/socket.h>
#include <xpfo/io.h>

namespace
{

std::string contents(xpfo_tenant *tenant, const void *addr, size_t len)
{
	std::string text(len, '?');
	must(xpfo_copy_from(tenant, text.data(), addr, len));
	return text;
}

// A tenant with one page, and a connected pair of blocking sockets.
class Socket : public PoolTest
{
protected:
	void SetUp() override
	{
		PoolTest::SetUp();
		tenant = make_tenant("alice");
		buffer = alloc_pages(tenant, page);
		connect_pair(SOCK_STREAM);
	}

	void TearDown() override
	{
		hang_up();
		PoolTest::TearDown();
	}

	void hang_up()
	{
		close(std::exchange(ours, -1));
		close(std::exchange(peer, -1));
	}

	void connect_pair(int type)
	{
		int ends[2];
		hang_up();
		ASSERT_EQ(socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends), 0);
		ours = ends[0];
		peer = ends[1];
	}

	void peer_sends(const std::string &text) const
	{
		ASSERT_EQ(send(peer, text.data(), text.size(), MSG_DONTWAIT), static_cast<ssize_t>(text.size()));
	}

	std::string peer_receives() const
	{
		std::string text(256 * KiB, '?');
		text.resize(std::max<ssize_t>(recv(peer, text.data(), text.size(), MSG_DONTWAIT), 0));
		return text;
	}

	std::string receive(char *addr, size_t len)
	{
		must(xpfo_recv(tenant, ours, addr, len, &moved));
		return contents(tenant, addr, moved);
	}

	xpfo_tenant *tenant = nullptr;
	char *buffer = nullptr;
	int ours = -1, peer = -1;
	size_t moved = 0;
};

TEST_F(Socket, MovesBytesWithoutOpeningTheTenant)
{
	char *block = alloc_block(tenant, 100);
	const Inside elsewhere(make_tenant("bob"));

	peer_sends("request");
	EXPECT_EQ(receive(block + 3, 97), "request");
	ASSERT_EQ(xpfo_send(tenant, ours, block + 5, 5, &moved), 0);
	EXPECT_EQ(moved, 5U);
	EXPECT_EQ(peer_receives(), "quest");
	EXPECT_EQ(stats_of(tenant).opens, 0U);
}

TEST_F(Socket, NeverWaitsAndReportsTheEnd)
{
	EXPECT_EQ(xpfo_recv(tenant, ours, buffer, page, &moved), -EAGAIN);
	int err = 0;
	while (err == 0)
		err = xpfo_send(tenant, ours, buffer, page, &moved);
	EXPECT_EQ(err, -EAGAIN);

	ASSERT_EQ(shutdown(peer, SHUT_RDWR), 0);
	EXPECT_EQ(receive(buffer, page), "");
	EXPECT_EQ(xpfo_send(tenant, ours, buffer, 1, &moved), -EPIPE) << "and no SIGPIPE";
}

TEST_F(Socket, RefusesBadArguments)
{
	char host[8] = "host";
	peer_sends("kept");

	EXPECT_EQ(xpfo_recv(nullptr, ours, buffer, 4, &moved), -EINVAL);
	EXPECT_EQ(xpfo_recv(tenant, ours, buffer, 4, nullptr), -EINVAL);
	EXPECT_EQ(xpfo_recv(tenant, ours, buffer, 0, &moved), -EINVAL);
	EXPECT_EQ(xpfo_recv(tenant, -1, buffer, 4, &moved), -EBADF);
	EXPECT_EQ(xpfo_recv(tenant, ours, host, 4, &moved), -EFAULT);
	EXPECT_EQ(xpfo_recv(tenant, ours, host, SIZE_MAX, &moved), -EFAULT);
	EXPECT_EQ(xpfo_recv(make_tenant(), ours, buffer, 4, &moved), -EFAULT);
	EXPECT_EQ(xpfo_send(nullptr, ours, buffer, 4, &moved), -EINVAL);
	EXPECT_EQ(xpfo_send(tenant, ours, buffer, 4, nullptr), -EINVAL);
	EXPECT_EQ(xpfo_send(tenant, -1, buffer, 4, &moved), -EBADF);
	EXPECT_EQ(xpfo_send(make_tenant(), ours, buffer, 4, &moved), -EFAULT);

	EXPECT_EQ(peer_receives(), "");
	EXPECT_EQ(receive(buffer, page), "kept");
}

TEST_F(Socket, AWriteProtectedRangeLosesNothing)
{
	peer_sends("kept");
	must(xpfo_write_protect(tenant, buffer, page));
	EXPECT_EQ(xpfo_recv(tenant, ours, buffer, page, &moved), -EFAULT);
	must(xpfo_write_unprotect(tenant, buffer, page));
	EXPECT_EQ(receive(buffer, page), "kept");
}

TEST_F(Socket, AFailedCopyLosesNothing)
{
	IN_OWN_PROCESS();
	peer_sends("kept");
	deny_syscalls({"pwrite64"}, ENOMEM);
	EXPECT_EQ(xpfo_recv(tenant, ours, buffer, page, &moved), -ENOMEM);

	std::swap(ours, peer);
	EXPECT_EQ(peer_receives(), "kept");
}

TEST_F(Socket, DatagramsStayWhole)
{
	connect_pair(SOCK_DGRAM);
	char *large = alloc_pages(tenant, MiB);
	const std::string message(100 * KiB, 'd');
	peer_sends(message);
	peer_sends("");
	peer_sends("last");

	EXPECT_EQ(xpfo_recv(tenant, ours, large, message.size() - 1, &moved), -EMSGSIZE);
	EXPECT_TRUE(receive(large, MiB) == message);
	EXPECT_EQ(xpfo_send(tenant, ours, large, MiB, &moved), -EMSGSIZE);
	EXPECT_EQ(xpfo_send(tenant, ours, large, GiB, &moved), -EMSGSIZE);
	ASSERT_EQ(xpfo_send(tenant, ours, large, message.size(), &moved), 0);
	EXPECT_TRUE(peer_receives() == message);
	EXPECT_EQ(receive(large, MiB), "");
	EXPECT_EQ(receive(large, MiB), "last");
}

TEST_F(Socket, ARandomlyCutTcpStreamArrivesIntact)
{
	sockaddr_in address{.sin_family = AF_INET, .sin_port = 0, .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
	auto *generic = reinterpret_cast<sockaddr *>(&address);
	socklen_t size = sizeof(address);
	const int listener = socket(AF_INET, SOCK_STREAM, 0);
	hang_up();
	peer = socket(AF_INET, SOCK_STREAM, 0);
	ASSERT_TRUE(bind(listener, generic, size) == 0 && listen(listener, 1) == 0 &&
	            getsockname(listener, generic, &size) == 0 && connect(peer, generic, size) == 0);
	ours = accept(listener, nullptr, nullptr);
	close(listener);

	constexpr size_t total = 2 * MiB;
	std::mt19937_64 random(1); // NOLINT(cert-msc32-c,cert-msc51-cpp): repeatable
	std::vector<uint64_t> words(total / 8);
	std::generate(words.begin(), words.end(), std::ref(random));
	xpfo_tenant *sender = make_tenant("bob");
	char *from = alloc_pages(sender, total), *to = alloc_pages(tenant, total);
	must(xpfo_copy_to(sender, from, words.data(), total));

	const auto cut = [&](size_t done) { return std::min(total - done, 1 + random() % (2U << random() % 19)); };
	for (size_t sent = 0, received = 0; received < total;) {
		const bool sends = sent < total && random() % 2;
		const int err = sends ? xpfo_send(sender, peer, from + sent, cut(sent), &moved)
		                      : xpfo_recv(tenant, ours, to + received, cut(received), &moved);
		ASSERT_TRUE(err == 0 || err == -EAGAIN) << xpfo_last_error();
		(sends ? sent : received) += err ? 0 : moved;
	}
	EXPECT_EQ(memcmp(contents(tenant, to, total).data(), words.data(), total), 0);
}

TEST_F(Socket, LeavesNoCopyInHostMemory)
{
	SKIP_UNLESS(xpfo_policy_exposure(opts.policy) != XPFO_EXPOSURE_UNBOUNDED, "the host view keeps every frame");
	const std::vector<Masked> secret = {Masked(24, 'k') + "masked, not the secret"};
	char *large = alloc_pages(tenant, MiB);
	// Past the start, where free() keeps its links. Only a child ever holds the real bytes.
	const auto child_sends = [&] { peer_sends(std::string(64, ' ') + toggle_mask(secret[0])); };

	for (const size_t len : {size_t{200}, MiB}) {
		ASSERT_EQ(status_of_fork(child_sends), 0);
		EXPECT_EQ(xpfo_recv(tenant, ours, nullptr, len, &moved), -EFAULT);
		must(xpfo_recv(tenant, ours, large, len, &moved));
		must(xpfo_sync(pool));
		EXPECT_EQ(find_in_host_memory(secret), "");
		must(xpfo_send(tenant, ours, large, len, &moved));
		EXPECT_EQ(find_in_host_memory(secret), "");
	}

	const std::string copy = peer_receives();
	EXPECT_NE(find_in_host_memory(secret), "") << "the scan misses a copy that is there";
	EXPECT_FALSE(copy.empty());
}

// The same, with a ring that has two empty slots.
class Ring : public Socket
{
protected:
	void SetUp() override
	{
		Socket::SetUp();
		ready = io_uring_queue_init(4, &ring, 0) == 0;
		SKIP_UNLESS(ready && io_uring_register_buffers_sparse(&ring, 2) == 0, "io_uring is denied or too old");
	}

	void TearDown() override
	{
		if (ready)
			io_uring_queue_exit(&ring);
		Socket::TearDown();
	}

	void start(decltype(io_uring_prep_read_fixed) *prepare, char *addr, unsigned len)
	{
		prepare(io_uring_get_sqe(&ring), ours, addr, len, 0, 0);
		ASSERT_EQ(io_uring_submit(&ring), 1);
	}

	int finish()
	{
		io_uring_cqe *cqe = nullptr;
		must(io_uring_wait_cqe(&ring, &cqe));
		const int result = cqe->res;
		io_uring_cqe_seen(&ring, cqe);
		return result;
	}

	std::string ring_receives(char *addr, const std::string &text)
	{
		start(io_uring_prep_read_fixed, addr, text.size());
		peer_sends(text);
		return contents(tenant, addr, std::max(finish(), 0));
	}

	std::string ring_sends(char *addr, unsigned len)
	{
		io_uring_prep_write_fixed(io_uring_get_sqe(&ring), ours, addr, len, 0, 0);
		return io_uring_submit(&ring) == 1 && finish() > 0 ? peer_receives() : "";
	}

	io_uring ring{};
	bool ready = false;
};

TEST_F(Ring, ReadsAndWritesAClosedTenant)
{
	must(xpfo_io_register(tenant, buffer, page, &ring, 0));
	EXPECT_EQ(xpfo_current(), nullptr);
	const Inside elsewhere(make_tenant("bob"));

	EXPECT_EQ(ring_receives(buffer + 9, "request"), "request");
	EXPECT_EQ(ring_sends(buffer + 11, 5), "quest");
	EXPECT_EQ(access_to(buffer), Access::none);
}

TEST_F(Ring, RegistersFromInsideItsOwnTenantOnly)
{
	{
		const Inside elsewhere(make_tenant("bob"));
		EXPECT_EQ(xpfo_io_register(tenant, buffer, page, &ring, 0), -EDEADLK);
	}
	const Inside inside(tenant);
	must(xpfo_io_register(tenant, buffer, page, &ring, 0));
	EXPECT_EQ(xpfo_current(), tenant);
	EXPECT_EQ(ring_receives(buffer, "request"), "request");
}

TEST_F(Ring, AFailedRegistrationChangesNothing)
{
	char *other = alloc_pages(tenant, page);
	must(xpfo_io_register(tenant, buffer, page, &ring, 0));

	EXPECT_EQ(xpfo_io_register(nullptr, other, page, &ring, 0), -EINVAL);
	EXPECT_EQ(xpfo_io_register(tenant, other, page, nullptr, 0), -EINVAL);
	EXPECT_EQ(xpfo_io_register(tenant, other, page, &ring, 2), -EINVAL);
	EXPECT_EQ(xpfo_io_register(tenant, other, page - 1, &ring, 0), -EINVAL);
	EXPECT_EQ(xpfo_io_register(tenant, other, 0, &ring, 0), -EINVAL);
	EXPECT_EQ(xpfo_io_register(tenant, alloc_block(tenant, MiB), page, &ring, 0), -EINVAL);
	EXPECT_EQ(xpfo_io_register(tenant, alloc_host(pool, page), page, &ring, 0), -EINVAL);
	EXPECT_EQ(xpfo_io_register(make_tenant(), other, page, &ring, 0), -EINVAL);
	EXPECT_EQ(xpfo_io_unregister(&ring, 2), -EINVAL);
	EXPECT_EQ(xpfo_io_unregister(nullptr, 0), -EINVAL);
	must(xpfo_write_protect(tenant, other, page));
	EXPECT_EQ(xpfo_io_register(tenant, other, page, &ring, 0), -EFAULT);

	EXPECT_EQ(xpfo_current(), nullptr);
	EXPECT_EQ(ring_receives(buffer, "still here"), "still here");
	EXPECT_NO_THROW(take(tenant, other, page));
}

TEST_F(Ring, PagesFreedDuringRegistrationAreLetGo)
{
	const auto race = [&](char *pages, int ring_fd_afterwards) {
		Spy registrar;
		registrar.start_and_hold_at("io_uring_register", reinterpret_cast<void *>(intptr_t{ring.ring_fd}),
		                            [&] { return xpfo_io_register(tenant, pages, page, &ring, 0); });
		must(xpfo_pages_free(tenant, pages, page));
		ring.ring_fd = ring_fd_afterwards;
		registrar.release();
		return registrar.finish();
	};
	// The page after it keeps the freed one within what the tenant has open.
	char *pages = alloc_pages(tenant, 2 * page);
	EXPECT_FATAL(race(pages, -1), "cannot be made to let go");
	EXPECT_EQ(race(pages, ring.ring_fd), -EINVAL);
	EXPECT_EQ(ring_sends(pages, 5), "");
}

TEST_F(Ring, NamesTheLockLimit)
{
	IN_OWN_PROCESS();
	// Root is exempt from the limit, and a ring decides that when it is made.
	const rlimit low = {MiB, MiB};
	io_uring limited;
	SKIP_UNLESS(setrlimit(RLIMIT_MEMLOCK, &low) == 0 && (geteuid() != 0 || seteuid(65534) == 0) &&
	                    io_uring_queue_init(1, &limited, 0) == 0,
	            "cannot make a ring under a low RLIMIT_MEMLOCK");
	ASSERT_EQ(io_uring_register_buffers_sparse(&limited, 1), 0);

	EXPECT_EQ(xpfo_io_register(tenant, alloc_pages(tenant, 2 * MiB), 2 * MiB, &limited, 0), -ENOMEM);
	EXPECT_THAT(xpfo_last_error(), testing::HasSubstr("RLIMIT_MEMLOCK"));
	io_uring_queue_exit(&limited);
	ASSERT_EQ(seteuid(getuid()), 0);
}

TEST_F(Ring, UnregisteringEmptiesTheSlot)
{
	must(xpfo_io_register(tenant, buffer, page, &ring, 0));
	must(xpfo_io_unregister(&ring, 0));
	EXPECT_EQ(ring_sends(buffer, 5), "");
}

TEST_F(Ring, RegisteredPagesCannotBeTakenOrDiscarded)
{
	void *host = nullptr;
	for (char *pages : {buffer, give(tenant, alloc_host(pool, page), page)}) {
		must(xpfo_io_register(tenant, pages, page, &ring, 0));
		EXPECT_EQ(xpfo_take(tenant, pages, page, &host), -EBUSY);
		EXPECT_EQ(xpfo_pages_discard(tenant, pages, page), -EBUSY);
		must(xpfo_tenant_trim(tenant));
		EXPECT_EQ(ring_receives(pages, "attached"), "attached");
	}
}

enum class Heat {
	cold,
	hot_before,
	hot_after
};

// A read is in flight on one registered page among 2 MiB of others, which may be a huge page.
class InFlight : public Ring, public testing::WithParamInterface<Heat>
{
protected:
	void SetUp() override
	{
		Ring::SetUp();
		if (IsSkipped())
			return;
		if (GetParam() != Heat::cold)
			NEED_FEATURE(pool, XPFO_FEATURE_HUGE_PAGES);
		pages = alloc_pages(tenant, span);
		must(xpfo_copy_to(tenant, pages, std::string(span, 'a').data(), span));
		target = pages + span / 2;

		if (GetParam() == Heat::hot_before)
			heat();
		must(xpfo_io_register(tenant, target, page, &ring, 0));
		if (GetParam() == Heat::hot_after)
			heat();
		EXPECT_EQ(ring_receives(target, "attached"), "attached");
		start(io_uring_prep_read_fixed, target, 4);
	}

	void heat()
	{
		must(xpfo_tenant_set_hot(tenant, true));
		must(xpfo_tenant_wait_hot(tenant, 20'000'000'000));
	}

	// The read completes, and the ring then writes from the same buffer. Neither may touch the next owner.
	void expect_cut_off_from(const std::vector<char *> &owned)
	{
		for (char *start : owned)
			memset(start, 'n', page);
		peer_sends("late");
		EXPECT_EQ(finish(), 4);
		EXPECT_EQ(ring_sends(target, 16).find("nnnn"), std::string::npos);
		for (char *start : owned)
			ASSERT_TRUE(all_bytes_are(start, page, 'n'));
	}

	static constexpr size_t span = 4 * MiB;
	char *pages = nullptr, *target = nullptr;
};

TEST_P(InFlight, MissesWhoeverGetsAFreedPage)
{
	must(xpfo_pages_free(tenant, target, page));

	// The tenant gets the page again, if it can be had, and passes it on.
	std::vector<char *> owned(4);
	for (char *&start : owned)
		start = take(tenant, alloc_pages(tenant, page), page);
	expect_cut_off_from(owned);
}

TEST_P(InFlight, MissesTheNextTenant)
{
	must(xpfo_tenant_destroy(tenant));

	// The kernel may give the next tenant the same memory, though at other addresses.
	xpfo_tenant *next = make_tenant("bob");
	std::vector<char *> owned(span / page);
	for (char *&start : owned)
		start = alloc_pages(next, page);
	const Inside inside(next);
	expect_cut_off_from(owned);
}

const char *const heat_names[] = {"Cold", "HotBefore", "HotAfter"};
INSTANTIATE_TEST_SUITE_P(, InFlight, testing::Values(Heat::cold, Heat::hot_before, Heat::hot_after),
                         [](const auto &run) { return heat_names[run.index]; });

TEST_F(Ring, APinThatLibxpfoDoesNotKnowReachesTheNextOwner)
{
	const iovec range = {buffer, page};
	const __u64 tag = 0;
	{
		const Inside inside(tenant);
		ASSERT_EQ(io_uring_register_buffers_update_tag(&ring, 0, &range, &tag, 1), 1);
	}
	memcpy(take(tenant, buffer, page), "host", 5);
	EXPECT_EQ(ring_sends(buffer, 4), "host");
}

} // namespace
