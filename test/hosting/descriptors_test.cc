// SPDX-License-Identifier: MIT
// Programs that close standard streams, or descriptors that they do not know.
#include "scene.h"

#include <fcntl.h>
#include <filesystem>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <xpfo/batch.h>

class Descriptors : public Scene
{
protected:
	// The numbers whose link in /proc holds the text.
	static std::vector<int> numbers_of(const char *kind)
	{
		std::vector<int> numbers;
		for (const auto &entry : std::filesystem::directory_iterator("/proc/self/fd")) {
			std::error_code closed_meanwhile;
			if (read_symlink(entry, closed_meanwhile).string().find(kind) != std::string::npos)
				numbers.push_back(std::stoi(entry.path().filename()));
		}
		return numbers;
	}

	// Puts the program's own file in the place of each such descriptor.
	void replace(const char *kind)
	{
		const std::vector<int> numbers = numbers_of(kind);
		ASSERT_THAT(numbers, Not(IsEmpty()));
		own = memfd_create("own", MFD_CLOEXEC);
		ASSERT_EQ(ftruncate(own, own_size), 0);
		text = static_cast<char *>(mmap(nullptr, own_size, PROT_READ | PROT_WRITE, MAP_SHARED, own, 0));
		memset(text, 'o', own_size);
		for (const int number : numbers)
			ASSERT_EQ(dup2(own, number), number);
	}

	// Whatever the step does, it must abort, and leave the program's file as it was.
	void expect_abort(const char *kind, const std::function<void()> &step)
	{
		static Descriptors *test;
		test = this;
		const auto check = [](int) { _exit(all_bytes_are(test->text, own_size, 'o') ? 42 : 1); };
		EXPECT_EXIT((replace(kind), signal(SIGABRT, check), step()), testing::ExitedWithCode(42),
		            "^xpfo: the program closed or replaced one of libxpfo's descriptors\n$");
	}

	static constexpr size_t own_size = 4 * MiB; // it covers the offsets of alice's first pages
	int own = -1;
	char *text = nullptr;
};

TEST_F(Descriptors, NoneTakesTheNumberOfAStandardStream)
{
	IN_OWN_PROCESS();
	destroy_pool();
	int saved[3];
	for (int stream = 0; stream < 3; stream++)
		saved[stream] = fcntl(stream, F_DUPFD_CLOEXEC, 3);
	for (int stream = 0; stream < 3; stream++)
		close(stream);

	rebuild();
	must(xpfo_write_protect(alice, hot_pages(alice, MiB, 's'), page));
	xpfo_batch *batches[2] = {};
	xpfo_batch_opts timed = {};
	timed.delay_ns = 1;
	must(xpfo_batch_create(nullptr, &batches[0]));
	must(xpfo_batch_create(&timed, &batches[1]));
	int taken = 0;
	for (int stream = 0; stream < 3; stream++) {
		taken += fcntl(stream, F_GETFD) >= 0;
		dup2(saved[stream], stream);
	}
	EXPECT_EQ(taken, 0);
	for (xpfo_batch *batch : batches)
		must(xpfo_batch_destroy(batch));
}

TEST_F(Descriptors, StrayReadsAndWritesOnOneMissTheTenants)
{
	char *pages = fill(alloc_pages(alice, page), page, 's');
	must(xpfo_pages_free(alice, alloc_pages(alice, MiB), MiB));
	const std::string line(4 * MiB, 'x');
	for (const int number : numbers_of("memfd:xpfo")) {
		char byte;
		EXPECT_EQ(read(number, &byte, 1), 0);
		EXPECT_EQ(write(number, line.data(), line.size()), -1);
		EXPECT_EQ(ftruncate(number, 0), -1);
	}
	EXPECT_TRUE(holds(pages, page, 's'));
}

TEST_F(Descriptors, ReplacedFileIsNeverWrittenReadOrTakenForWiped)
{
	char *pages = fill(alloc_pages(alice, MiB), MiB, 's');
	char *host = alloc_host(pool, page);
	char byte = 'x';
	expect_abort("memfd:xpfo", [&] { xpfo_tenant_destroy(alice); });
	expect_abort("memfd:xpfo", [&] { must(xpfo_copy_to(alice, pages, &byte, 1)); });
	expect_abort("memfd:xpfo", [&] { must(xpfo_copy_from(alice, &byte, pages, 1)); });
	expect_abort("memfd:xpfo", [&] { must(xpfo_pages_discard(alice, pages, MiB)); });
	expect_abort("memfd:xpfo", [&] { xpfo_host_free(pool, host, page); });
}

TEST_F(Descriptors, ReplacedUserfaultfdIsNoticed)
{
	NEED_FEATURE(pool, XPFO_FEATURE_USERFAULTFD);
	char *pages = alloc_pages(alice, 2 * page);
	must(xpfo_write_protect(alice, pages, page));
	expect_abort("userfaultfd", [&] { must(xpfo_write_protect(alice, pages + page, page)); });
}

TEST_F(Descriptors, ReplacedBellIsNeitherRungNorClosed)
{
	IN_OWN_PROCESS();
	xpfo_batch *batch = nullptr;
	must(xpfo_batch_create(nullptr, &batch));
	const int number = xpfo_batch_fd(batch);
	expect_abort("eventfd", [&] { must(xpfo_batch_add(batch, alice, [](void *, int) {}, nullptr)); });

	replace("eventfd");
	EXPECT_EQ(status_of_fork([&] { EXPECT_GE(fcntl(number, F_GETFD), 0); }), 0);
	must(xpfo_batch_destroy(batch));
	EXPECT_GE(fcntl(number, F_GETFD), 0);
}

TEST_F(Descriptors, AnotherPoolsFileDoesNotPassForAClosedOne)
{
	fill(alloc_pages(alice, page), page, 's');
	const auto reuse_the_number = [&] {
		const std::vector<int> before = numbers_of("memfd:xpfo");
		for (const int number : before)
			close(number);
		for (int i = 0; i < 64 && fcntl(before[0], F_GETFD) < 0; i++) {
			xpfo_pool *other = nullptr;
			must(xpfo_pool_create(&opts, &other));
			alloc_host(other, page);
		}
		xpfo_tenant_destroy(alice);
	};
	EXPECT_FATAL(reuse_the_number(), "closed or replaced");
}

TEST_F(Descriptors, KeeperNeverTakesANumberThatTheProgramHasFreed)
{
	IN_OWN_PROCESS();
	SKIP_UNLESS(syscall(SYS_close_range, ~0U, ~0U, 0) == 0, "close_range is denied or missing");
	hot_pages(alice, MiB / 2, 's');
	const int lowest = dup(numbers_of("memfd:xpfo").at(0));
	close(lowest);
	// The keeper reads the cgroup's limits at each round.
	for (const auto end = std::chrono::steady_clock::now() + 600ms; std::chrono::steady_clock::now() < end;)
		ASSERT_LT(fcntl(lowest, F_GETFD), 0);
}

TEST_F(Descriptors, KeeperDoesNotAbortJustToLookAtAClosedOne)
{
	const auto close_and_idle = [&] {
		hot_pages(alice, page, 's');
		for (const int number : numbers_of("memfd:xpfo"))
			close(number);
		usleep(600'000);
		_exit(0);
	};
	EXPECT_EXIT(close_and_idle(), testing::ExitedWithCode(0), "^$");
}
