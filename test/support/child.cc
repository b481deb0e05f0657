// SPDX-License-Identifier: MIT
// Runs tests in child processes.
#include "child.h"

#include <cstdio>
#include <memory>
#include <spawn.h>
#include <sys/wait.h>
#include <system_error>
#include <unistd.h>

namespace
{

// Collects one of a child's output streams.
class Capture
{
public:
	Capture(posix_spawn_file_actions_t *actions, int stream)
	{
		if (!file)
			throw std::system_error(errno, std::generic_category(), "tmpfile");
		posix_spawn_file_actions_adddup2(actions, fileno(file.get()), stream);
	}

	std::string text() const
	{
		std::string all;
		fseek(file.get(), 0, SEEK_SET);
		for (int c; (c = getc(file.get())) != EOF;)
			all += static_cast<char>(c);
		return all;
	}

private:
	std::unique_ptr<FILE, int (*)(FILE *)> file{tmpfile(), fclose};
};

int wait_for(pid_t child)
{
	int status;
	if (child < 0 || waitpid(child, &status, 0) != child)
		throw std::system_error(errno, std::generic_category(), "waiting for a child");
	return status;
}

void skip_as_child_did(const std::string &output)
{
	GTEST_SKIP() << output;
}

} // namespace

bool killed_by_fault(int status)
{
	return WIFSIGNALED(status) && (WTERMSIG(status) == SIGSEGV || WTERMSIG(status) == SIGBUS);
}

bool rerun_in_own_process(const char *variable)
{
	if (getenv("XPFO_TEST_CHILD"))
		return false;

	const testing::TestInfo *test = testing::UnitTest::GetInstance()->current_test_info();
	const std::string program = testing::internal::GetArgvs()[0];
	const std::string filter = std::string("--gtest_filter=") + test->test_suite_name() + "." + test->name();
	const char *argv[] = {program.c_str(), filter.c_str(), nullptr};

	std::vector<const char *> envp = {"XPFO_TEST_CHILD=1"};
	if (variable)
		envp.push_back(variable);
	for (char **entry = environ; *entry; entry++)
		if (!std::string_view(*entry).starts_with("GTEST_")) // sharding, repeats and reports are the parent's
			envp.push_back(*entry);
	envp.push_back(nullptr);

	const BorrowedStreams streams;
	posix_spawn_file_actions_t actions;
	posix_spawn_file_actions_init(&actions);
	const Capture out(&actions, STDOUT_FILENO), err(&actions, STDERR_FILENO);
	pid_t child = -1;
	errno = posix_spawn(&child, "/proc/self/exe", &actions, nullptr, const_cast<char **>(argv),
	                    const_cast<char **>(envp.data()));
	posix_spawn_file_actions_destroy(&actions);

	const int status = wait_for(child);
	EXPECT_TRUE(status == 0 && err.text().empty()) << "wait status " << status << "\n" << out.text() << err.text();
	if (out.text().find("[  SKIPPED ]") != std::string::npos)
		skip_as_child_did(out.text());
	return true;
}

bool runs_one_test_for_parent()
{
	return getenv("XPFO_TEST_CHILD") || testing::internal::InDeathTestChild();
}

int status_of_fork(const std::function<void()> &body)
{
	fflush(nullptr);
	const pid_t child = fork();
	if (child != 0)
		return wait_for(child);

	alarm(60);
	EXPECT_NO_THROW(body());
	fflush(nullptr);
	_exit(testing::Test::HasFailure());
}
