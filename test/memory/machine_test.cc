// SPDX-License-Identifier: MIT
// Memory under other settings of the kernel. They affect the whole machine, so this runs only in test/vm/run.
#include "kernel.h"

#include <fstream>
#include <sys/mount.h>
#include <sys/stat.h>

namespace
{

std::string first_line(const std::string &path)
{
	std::string line;
	getline(std::ifstream(path), line);
	return line;
}

void write_setting(const std::string &path, const std::string &value)
{
	std::ofstream file(path);
	if (!(file << value << std::flush))
		throw std::runtime_error("cannot write " + value + " to " + path);
}

// The figure after a name in a file such as /proc/meminfo.
size_t figure_in(const std::string &path, const std::string &name)
{
	std::ifstream file(path);
	for (std::string line; getline(file, line);)
		if (line.starts_with(name))
			return std::stoul(line.substr(name.size()));
	throw std::runtime_error(path + " has no " + name);
}

} // namespace

class Machine : public Scene
{
protected:
	void SetUp() override
	{
		ASSERT_THAT(first_line("/proc/cmdline"), HasSubstr("xpfo.disposable"))
			<< "this changes the kernel's settings, so it runs only in test/vm/run";
	}

	void TearDown() override
	{
		destroy_pool();
		for (const auto &[path, value] : usual)
			write_setting(path, value);
	}

	// Changes a setting until the end of the test.
	void change(const std::string &path, const std::string &value, const std::string &afterwards)
	{
		write_setting(path, value);
		usual.emplace_back(path, afterwards);
	}

	// Lets the machine commit only so much more, and makes a pool there.
	void limit_commit(size_t more)
	{
		const size_t kib = figure_in("/proc/meminfo", "Committed_AS:") + more / KiB;
		change("/proc/sys/vm/overcommit_kbytes", std::to_string(kib), "0");
		change("/proc/sys/vm/overcommit_memory", "2", "0");
		rebuild();
	}

	// Moves the process to a new control group with a limit, and makes a pool there. Returns the group's folder.
	std::string limit_group(size_t bytes)
	{
		const std::string root = "/sys/fs/cgroup";
		std::string group = root + "/" + testing::UnitTest::GetInstance()->current_test_info()->name();
		must(mount("none", root.c_str(), "cgroup2", 0, nullptr) == 0 || errno == EBUSY ? 0 : -errno);
		write_setting(root + "/cgroup.subtree_control", "+memory");
		must(mkdir(group.c_str(), 0755) == 0 ? 0 : -errno);
		write_setting(group + "/memory.max", std::to_string(bytes));
		write_setting(group + "/cgroup.procs", "0");
		usual.emplace_back(root + "/cgroup.procs", "0");
		rebuild();
		return group;
	}

	// Makes tenants that would each like a huge page for a quarter of a MiB.
	void ask_for_padding(int tenants)
	{
		for (int i = 0; i < tenants; i++) {
			xpfo_tenant *tenant = make_tenant();
			fill(alloc_pages(tenant, MiB / 4), MiB / 4, 's');
			must(xpfo_tenant_set_hot(tenant, true));
			EXPECT_THAT(xpfo_tenant_wait_hot(tenant, patience), testing::AnyOf(0, -ENOSPC));
		}
	}

private:
	std::vector<std::pair<std::string, std::string>> usual;
};

class ShmemEnabled : public Machine, public testing::WithParamInterface<const char *>
{
};

TEST_P(ShmemEnabled, NeverTakesAPoolPastItsCapOrStatistics)
{
	change("/sys/kernel/mm/transparent_hugepage/shmem_enabled", GetParam(), "never");
	opts.max_bytes = 8 * MiB;
	rebuild();
	for (int i = 0; i < 8; i++) {
		// A page first comes in by a copy, by a fault in the tenant view, or by one in the host view.
		xpfo_tenant *copied = make_tenant();
		must(xpfo_copy_to(copied, alloc_block(copied, 16), "x", 1));
		fill(alloc_pages(make_tenant(), page), page, 's');
		give(copied, host_pages(page, 'h'), page);
	}
	EXPECT_LE(pool_memory(), opts.max_bytes);
	EXPECT_TRUE(adds_up(pool));

	char *pages = hot_pages(alice, huge_page, 's');
	must(xpfo_pages_free(alice, pages, huge_page));
	must(xpfo_tenant_trim(alice));
	EXPECT_TRUE(holds(alloc_pages(alice, page), page, 0));
	EXPECT_TRUE(adds_up(pool));
}

INSTANTIATE_TEST_SUITE_P(, ShmemEnabled, testing::Values("never", "advise", "within_size", "always", "deny", "force"),
                         [](const auto &each) { return each.param; });

TEST_F(Machine, StrictOvercommitRefusesWhatItCannotBack)
{
	limit_commit(48 * MiB);
	void *out = nullptr;
	EXPECT_EQ(xpfo_pages_alloc(alice, 64 * MiB, &out), -ENOMEM);
	EXPECT_EQ(xpfo_host_alloc(pool, 64 * MiB, &out), -ENOMEM);
	EXPECT_TRUE(adds_up(pool));
	EXPECT_TRUE(holds(fill(alloc_pages(alice, MiB), MiB, 's'), MiB, 's'));
}

TEST_F(Machine, StrictOvercommitBacksAllThatItGrants)
{
	limit_commit(48 * MiB);
	std::vector<char *> blocks;
	blocks.reserve(100);
	const Inside inside(alice);
	char *discarded = alloc_pages(alice, MiB);
	must(xpfo_pages_discard(alice, discarded, MiB));
	blocks.push_back(discarded);
	for (char *block; blocks.size() < 100 && (block = heap_alloc(MiB));)
		blocks.push_back(block);

	// A system call gets EFAULT where a store would raise SIGBUS.
	size_t unbacked = 0;
	for (char *block : blocks)
		for (size_t at = 0; at < MiB; at += 16 * page)
			unbacked += !kernel_can_write(block + at);
	const size_t held = pool_memory();
	EXPECT_EQ(unbacked, 0U);
	EXPECT_GE(held, blocks.size() * MiB);
	EXPECT_THAT(blocks.size(), testing::AllOf(testing::Gt(1U), testing::Lt(100U)));
}

TEST_F(Machine, PaddingStaysUnderTheGroupsLimit)
{
	const std::string group = limit_group(24 * MiB);
	NEED_FEATURE(pool, XPFO_FEATURE_HUGE_PAGES);
	ask_for_padding(24);
	EXPECT_EQ(figure_in(group + "/memory.events", "max "), 0U);
}

TEST_F(Machine, PaddingGivesWayAsTheGroupFills)
{
	const std::string group = limit_group(64 * MiB);
	NEED_FEATURE(pool, XPFO_FEATURE_HUGE_PAGES);
	ask_for_padding(8);
	ASSERT_GT(pool_memory(), 4 * MiB) << "there is no padding to give way";
	for (int i = 0; i < 58; i++)
		fill(alloc_pages(bob, MiB), MiB, 'b');
	EXPECT_EQ(figure_in(group + "/memory.events", "max "), 0U);
}

// Reclaim takes no notice of accesses through a mapping that is marked for random or sequential reads.
TEST_F(Machine, ReclaimSeesTheAccessesOfAHotTenant)
{
	rebuild();
	char *pages = hot_pages(alice, MiB, 's');
	char *later = fill(alloc_pages(alice, 4 * MiB), 4 * MiB, 's');
	const Inside inside(alice);
	for (const char *addr : {pages, later + 4 * MiB - 1}) {
		const std::string flags = mapping_field(addr, "VmFlags");
		EXPECT_THAT(flags, HasSubstr(" wr"));
		EXPECT_THAT(flags, testing::Not(testing::AnyOf(HasSubstr(" rr"), HasSubstr(" sr"))));
	}
}

TEST_F(Machine, LocalNodeThatTheCpusetForbidsIsDoneWithout)
{
	const std::string group = limit_group(GiB);
	write_setting("/sys/fs/cgroup/cgroup.subtree_control", "+cpuset");
	write_setting(group + "/cpuset.mems", "0");
	Actor().run([&] {
		cpu_set_t on_node_1{};
		CPU_SET(3, &on_node_1);
		must(sched_setaffinity(0, sizeof(on_node_1), &on_node_1));
		char *pages = fill(alloc_pages(make_tenant("local", 0, XPFO_TENANT_LOCAL_NODE), page), page, 's');
		EXPECT_TRUE(holds(pages, page, 's'));
	});
}
