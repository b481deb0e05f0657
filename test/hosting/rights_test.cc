// SPDX-License-Identifier: MIT
// Rights to protection keys that threads have from before, or that the kernel's workers inherit.
#include "scene.h"

#include <liburing.h>
#include <sys/mman.h>
#include <sys/syscall.h>

class Rights : public Scene
{
protected:
	void SetUp() override
	{
		NEED_KEYS();
		opts.isolation = XPFO_ISOLATE_THREADS;
		opts.disabled_features &= ~(1U << XPFO_FEATURE_KEYS);
	}

	// Leaves the calling thread with every key open.
	static void use_and_free_every_key()
	{
		std::vector<int> keys;
		for (int key; (key = pkey_alloc(0, 0)) >= 0;)
			keys.push_back(key);
		for (const int key : keys)
			pkey_free(key);
	}
};

TEST_F(Rights, KeyThatWasUsedAndFreedIsClosedInOlderThreads)
{
	use_and_free_every_key();
	Actor heir, deaf;
	deaf.run([] {
		sigset_t all;
		sigfillset(&all);
		pthread_sigmask(SIG_BLOCK, &all, nullptr);
	});
	rebuild();
	char *secret = fill(alloc_block(alice, 8), 8, 's');
	for (Actor *elder : {&heir, &deaf})
		elder->run([&] { EXPECT_FALSE(kernel_can_read(secret)); });
	const Inside inside(alice);
	heir.run([&] { EXPECT_FALSE(kernel_can_read(secret)); });
	EXPECT_EQ(setgid(getgid()), 0) << "libc's own use of the signal";
}

TEST_F(Rights, ModeIsRefusedIfOlderThreadsCannotBeReached)
{
	IN_OWN_PROCESS();
	const Actor elder;
	deny_syscalls({"rt_tgsigqueueinfo"});
	EXPECT_EQ(xpfo_pool_create(&opts, &pool), -EOPNOTSUPP);
	EXPECT_THAT(xpfo_last_error(), HasSubstr("older thread"));
}

TEST_F(Rights, ModeIsRefusedIfAnOlderWorkerMayHaveAKeyOpen)
{
	IN_OWN_PROCESS();
	use_and_free_every_key();
	io_uring ring;
	SKIP_UNLESS(io_uring_queue_init(2, &ring, IORING_SETUP_SQPOLL) == 0 &&
	                    ring.features & IORING_FEAT_NATIVE_WORKERS,
	            "io_uring is denied here, or its workers are not threads of the process");
	EXPECT_EQ(xpfo_pool_create(&opts, &pool), -EOPNOTSUPP);
	EXPECT_THAT(xpfo_last_error(), HasSubstr("io_uring"));
	io_uring_queue_exit(&ring);
}

TEST_F(Rights, EmptyTenantsCloseToMakeRoomForAnother)
{
	IN_OWN_PROCESS();
	rebuild();
	// Each of these is about a thousand mappings while it is open.
	const size_t ranges = 500;
	char *kept[2];
	for (xpfo_tenant *tenant : {alice, bob}) {
		char *pages = kept[tenant == bob] = alloc_pages(tenant, 2 * ranges * page);
		for (size_t i = 0; i < ranges; i++)
			take(tenant, pages + (2 * i + 1) * page, page);
	}
	fill(kept[0], 1, 'a');
	std::vector<void *> fillers;
	fillers.reserve(MiB);
	for (void *more; (more = mmap(nullptr, page, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) != MAP_FAILED;)
		fillers.push_back(more);
	for (size_t i = 0; i < ranges / 2; i++)
		munmap(fillers[i], page);
	EXPECT_TRUE(holds(fill(kept[1], 1, 'b'), 1, 'b'));
	EXPECT_TRUE(holds(kept[0], 1, 'a'));
}

TEST_F(Rights, WorkerThatWasBornInATenantCannotReachItOnceItIsLeft)
{
	IN_OWN_PROCESS();
	rebuild();
	io_uring ring;
	SKIP_UNLESS(io_uring_queue_init(2, &ring, 0) == 0 && ring.features & IORING_FEAT_NATIVE_WORKERS,
	            "io_uring is denied here, or its workers are not threads of the process");
	const int file = memfd_create("log", MFD_CLOEXEC);
	const auto worker_writes = [&](const char *from) {
		io_uring_sqe *request = io_uring_get_sqe(&ring);
		io_uring_cqe *done = nullptr;
		io_uring_prep_write(request, file, from, 1, 0);
		io_uring_sqe_set_flags(request, IOSQE_ASYNC);
		must(io_uring_submit(&ring) - 1);
		while (io_uring_wait_cqe(&ring, &done) == -EINTR) {
		}
		const int result = done->res;
		io_uring_cqe_seen(&ring, done);
		return result;
	};
	char *secret = alloc_block(alice, 8);
	must(xpfo_enter(alice));
	ASSERT_EQ(worker_writes(secret), 1) << "the worker has no rights, so this test proves nothing";
	for (int round = 0; round < 2; round++) {
		must(xpfo_switch(bob));
		EXPECT_EQ(worker_writes(secret), -EFAULT);
		must(xpfo_switch(alice));
	}
	xpfo_leave();
	EXPECT_EQ(worker_writes(secret), -EFAULT);
	io_uring_queue_exit(&ring);
}
