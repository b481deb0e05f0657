// SPDX-License-Identifier: MIT
// The probes, checked against mappings whose rights are known.
#include "support/harness.h"

#include <sys/mman.h>

TEST(Probe, AgreesWithMprotectAndChangesNothing)
{
	auto *bytes = static_cast<char *>(mmap(nullptr, 2 * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	ASSERT_NE(bytes, MAP_FAILED);
	bytes[1] = 42;
	EXPECT_EQ(access_to(bytes + 1), Access::read_write);
	EXPECT_EQ(try_load(bytes + 1), 42);

	ASSERT_EQ(mprotect(bytes, page, PROT_READ), 0);
	EXPECT_EQ(access_to(bytes, page), Access::read_only);
	EXPECT_EQ(access_to(bytes, 2 * page), Access::inconsistent);

	ASSERT_EQ(mprotect(bytes, 2 * page, PROT_NONE), 0);
	EXPECT_EQ(access_to(bytes, 2 * page), Access::none);
	EXPECT_EQ(munmap(bytes, 2 * page), 0);
}

TEST(Probe, DeniedSystemCallFails)
{
	IN_OWN_PROCESS();
	deny_syscalls({"dup"}, ENOSYS);
	EXPECT_EQ(dup(STDOUT_FILENO), -1);
	EXPECT_EQ(errno, ENOSYS);
}
