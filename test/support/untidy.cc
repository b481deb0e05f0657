// SPDX-License-Identifier: MIT
// The ways of being untidy.
#include "untidy.h"

#include "child.h"
#include "elders.h"
#include "fixture.h"
#include "probe.h"
#include "process.h"
#include "streams.h"

#include <algorithm>
#include <cfenv>
#include <dlfcn.h>
#include <filesystem>
#include <optional>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

namespace
{

void check_call(bool worked, const char *call)
{
	if (!worked)
		throw std::system_error(errno, std::generic_category(), call);
}

// Empty if the descriptor is closed.
std::string file_behind(int descriptor)
{
	std::error_code closed;
	return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), closed);
}

// GoogleTest leaves a closed stream open once a test has captured it.
class Recloser : public testing::EmptyTestEventListener
{
	void OnTestEnd(const testing::TestInfo &) override
	{
		for (const int stream : {STDOUT_FILENO, STDERR_FILENO})
			if (file_behind(stream).find("captured_stream") != std::string::npos)
				close(stream);
	}
};

void keep_streams_closed()
{
	close_standard_streams();
	testing::UnitTest::GetInstance()->listeners().Append(new Recloser);
}

// A pool whose one tenant holds a secret, which a child must neither read nor harm.
struct Heirloom {
	Heirloom()
	{
		const xpfo_pool_opts opts = lane_opts();
		must(xpfo_pool_create(&opts, &pool));
		must(xpfo_tenant_create(pool, nullptr, &tenant));
		secret = alloc_block(tenant, 1);
		must(xpfo_copy_to(tenant, secret, "s", 1));
		must(xpfo_sync(pool));
	}

	void expect_stale() const
	{
		char byte = 0;
		EXPECT_FALSE(kernel_can_read(secret));
		EXPECT_EQ(xpfo_copy_from(tenant, &byte, secret, 1), -ESTALE);
		EXPECT_EQ(xpfo_current(), nullptr);
		EXPECT_EQ(xpfo_tenant_destroy(tenant), -ESTALE);
	}

	void expect_intact_and_destroy() const
	{
		char byte = 0;
		EXPECT_EQ(xpfo_copy_from(tenant, &byte, secret, 1), 0);
		EXPECT_EQ(byte, 's');
		EXPECT_EQ(xpfo_pool_destroy(pool), 0);
	}

	xpfo_pool *pool = nullptr;
	xpfo_tenant *tenant = nullptr;
	char *secret;
};

bool handlers_act;

// Each instance is one set of the program's fork handlers, all three of which call the library.
template <int set> void add_fork_handlers()
{
	static thread_local std::optional<Heirloom> heirloom;
	const auto prepare = [] {
		if (handlers_act)
			heirloom.emplace();
	};
	const auto in_parent = [] {
		if (heirloom)
			heirloom->expect_intact_and_destroy();
	};
	const auto in_child = [] {
		if (heirloom)
			heirloom->expect_stale();
	};
	must(-pthread_atfork(prepare, in_parent, in_child));
}

// This set is older even than any that the library registers as it is loaded.
__attribute__((used, section(".preinit_array"))) void (*const add_oldest_handlers)() = add_fork_handlers<0>;

void surround_first_pool_with_handlers()
{
	handlers_act = true;
	add_fork_handlers<1>();
	Heirloom().expect_intact_and_destroy();
	add_fork_handlers<2>();
}

void die_of(int number)
{
	sigset_t none;
	sigemptyset(&none);
	signal(number, SIG_DFL);
	pthread_sigmask(SIG_SETMASK, &none, nullptr); // a death test inherits the mask of the process that starts it
	raise(number);
}

// Only the child returns. The parent waits inside a tenant, and then ends as the child did.
void become_child(pid_t (*make_child)())
{
	static std::optional<Heirloom> heirlooms[2]; // a leak checker must find what the child cannot free
	const Heirloom &heirloom = heirlooms[heirlooms[0].has_value()].emplace();
	must(xpfo_enter(heirloom.tenant));
	// _Fork resets none of libc's locks, so no thread of the library may be holding one.
	EXPECT_TRUE(eventually(other_threads_sleep));
	fflush(nullptr);

	const pid_t child = make_child();
	if (child == 0) {
		check_call(prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) == 0, "prctl");
		return;
	}
	int status = 0;
	check_call(child > 0 && waitpid(child, &status, 0) == child, "waiting for the tests");
	xpfo_leave();
	heirloom.expect_intact_and_destroy();
	fflush(nullptr);
	if (WIFSIGNALED(status))
		die_of(WTERMSIG(status));
	_exit(status == 0 ? testing::Test::HasFailure() : std::max(WEXITSTATUS(status), 1));
}

void become_child_without_handlers()
{
	constexpr int skipped = 77; // as meson reads it
	const auto bare_fork = reinterpret_cast<pid_t (*)()>(dlsym(RTLD_DEFAULT, "_Fork"));
	if (!bare_fork) {
		puts("this C library has no _Fork");
		exit(skipped);
	}
	become_child(bare_fork);
}

void block_signals()
{
	sigset_t all;
	sigfillset(&all);
	sigdelset(&all, SIGALRM); // it ends a test that hangs
	sigdelset(&all, SIGTRAP); // a test steps through the library with it
	must(-pthread_sigmask(SIG_SETMASK, &all, nullptr));
}

void pin_and_nice()
{
	cpu_set_t one;
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	check_call(sched_setaffinity(0, sizeof(one), &one) == 0, "sched_setaffinity");
	check_call(setpriority(PRIO_PROCESS, 0, std::max(getpriority(PRIO_PROCESS, 0), 3)) == 0, "setpriority");
}

void set_odd_float_modes()
{
	fesetround(FE_UPWARD);
	feenableexcept(FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW); // many arm64 CPUs cannot trap, and refuse
#ifdef __x86_64__
	_mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#endif
}

// The key that the program uses while its elders start, or -1.
int programs_key = -1;

void use_key()
{
	programs_key = machine_has_keys() ? pkey_alloc(0, 0) : -1;
}

void start_some_elders()
{
	// A process that runs one test needs few, and there are many such processes.
	start_elders(runs_one_test_for_parent() ? 4 : 96);
}

// They are applied in this order: threads do not survive a fork, and inherit the modes of the thread that starts them.
constexpr std::pair<std::string_view, void (*)()> ways[] = {
	{"streams", keep_streams_closed},     {"handlers", surround_first_pool_with_handlers},
	{"fork", [] { become_child(fork); }}, {"_Fork", become_child_without_handlers},
	{"signals", block_signals},           {"pinned", pin_and_nice},
	{"floats", set_odd_float_modes},      {"key", use_key},
	{"elders", start_some_elders},
};

std::vector<std::string> chosen_ways;

bool is_chosen(std::string_view way)
{
	return std::ranges::any_of(chosen_ways, [&](const std::string &name) { return name == way || name == "all"; });
}

} // namespace

void make_untidy()
{
	chosen_ways = names_in("XPFO_TEST_UNTIDY");
	for (const std::string &name : chosen_ways)
		if (name != "all" && std::ranges::none_of(ways, [&](const auto &way) { return way.first == name; }))
			throw std::invalid_argument("XPFO_TEST_UNTIDY: no way is called " + name);
	for (const auto &[name, apply] : ways)
		if (is_chosen(name))
			apply();
	// Freeing a key takes away no thread's rights to it.
	check_call(programs_key < 0 || pkey_free(programs_key) == 0, "pkey_free");
}

void expect_still_untidy()
{
	for (int stream = 0; is_chosen("streams") && stream <= STDERR_FILENO; stream++)
		EXPECT_FALSE(file_behind(stream).starts_with("/memfd:")) << "descriptor " << stream << " is a pool's";
	if (is_chosen("signals")) {
		sigset_t blocked;
		must(-pthread_sigmask(SIG_BLOCK, nullptr, &blocked));
		for (const int number : {SIGSEGV, SIGBUS, SIGTERM})
			EXPECT_TRUE(sigismember(&blocked, number)) << "signal " << number << " was unblocked";
	}
	if (is_chosen("floats")) {
		EXPECT_EQ(fegetround(), FE_UPWARD);
#ifdef __x86_64__
		EXPECT_EQ(_MM_GET_FLUSH_ZERO_MODE(), static_cast<unsigned>(_MM_FLUSH_ZERO_ON));
#endif
		set_odd_float_modes(); // so that only the test that lost them fails
	}
}
