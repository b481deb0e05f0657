// SPDX-License-Identifier: MIT
// The main() of every suite.
#include "child.h"
#include "settings.h"
#include "untidy.h"

#include <sys/resource.h>
#include <unistd.h>

// Tests expect a fault to kill the process, not to end in a sanitizer's report, and start threads after a fork.
extern "C" const char *__asan_default_options()
{
	return "handle_segv=0:handle_sigbus=0";
}

extern "C" const char *__tsan_default_options()
{
	return "handle_segv=0:handle_sigbus=0:die_after_fork=0:halt_on_error=1:atexit_sleep_ms=0";
}

namespace
{

// Fails a test that hangs, by name.
class Watchdog : public testing::EmptyTestEventListener
{
	static inline std::string message;
	static inline int descriptor;

	void OnTestStart(const testing::TestInfo &test) override
	{
		message = std::string(test.test_suite_name()) + "." + test.name() + " timed out\n";
		descriptor = fileno(stderr);
		signal(SIGALRM, expire); // NOLINT(bugprone-signal-handler,cert-msc54-cpp,cert-sig30-c): it only writes
		alarm(90);
	}

	static void expire(int) { _exit(write(descriptor, message.data(), message.size()) < 0 ? 2 : 1); }
};

} // namespace

int main(int argc, char **argv)
{
	// Death tests leave no core files behind.
	rlimit core;
	if (getrlimit(RLIMIT_CORE, &core) == 0) {
		core.rlim_cur = 0;
		setrlimit(RLIMIT_CORE, &core);
	}
	machine_has_keys();

	GTEST_FLAG_SET(death_test_style, "threadsafe");
	testing::InitGoogleTest(&argc, argv);
	testing::UnitTest::GetInstance()->listeners().Append(new Watchdog);
	try {
		make_untidy();
	} catch (const std::exception &error) {
		fprintf(stderr, "%s\n", error.what());
		return 2;
	}
	return RUN_ALL_TESTS();
}
