// SPDX-License-Identifier: MIT
// Fault reports and guarded calls.
#include "scene.h"

#include <sys/mman.h>
#include <xpfo/fault.h>

class Fault : public Scene
{
protected:
	void SetUp() override
	{
		rebuild();
		hers = fill(alloc_pages(alice, page), page, 'a');
		his = fill(alloc_pages(bob, page), page, 'b');
	}

	// Runs body as a guarded call in a tenant.
	int call(xpfo_tenant *tenant, std::function<void()> body)
	{
		return xpfo_call(
			tenant, [](void *arg) { (*static_cast<std::function<void()> *>(arg))(); }, &body, &fault);
	}

	char *hers = nullptr;
	char *his = nullptr;
	xpfo_fault fault = {};
};

// With the handler installed, the statement must die of its fault after one line that matches.
#define EXPECT_REPORT(statement, pattern)                                                                              \
	EXPECT_FAULT((must(xpfo_fault_handler_install()), statement), "^xpfo: [^\n]*" pattern "[^\n]*\n$")

TEST_F(Fault, ReportNamesTheAccessAndBothTenants)
{
	const Inside inside(alice);
	EXPECT_REPORT(load(his), "read of 0x.* in tenant .alice.*of tenant .bob");
	EXPECT_REPORT(store(his), "write of 0x.* in tenant .alice.*of tenant .bob");
}

TEST_F(Fault, ReportSaysWhyTheMemoryWasClosed)
{
	EXPECT_REPORT(load(hers), "in no tenant.*alice.*has not entered");
	EXPECT_REPORT((must(xpfo_enter(alice)), load(hers + 20 * MiB)), "alice.*not allocated");
	must(xpfo_write_protect(alice, hers, page));
	take(bob, his, page);
	EXPECT_REPORT((must(xpfo_enter(alice)), store(hers)), "write.*alice.*write-protected");
	EXPECT_REPORT((must(xpfo_enter(bob)), load(his)), "bob.*memory of the host");
	EXPECT_REPORT((must(xpfo_tenant_destroy(alice)), load(hers)), "memory of a destroyed tenant");
}

TEST_F(Fault, ReportCoversTheHostView)
{
	NEED_REVOCATION();
	char *gift = host_address(give(bob, alloc_host(pool, page), page));
	must(xpfo_sync(pool));
	EXPECT_REPORT(load(host_address(hers)), "alice.*host view");
	EXPECT_REPORT(load(gift), "bob.*host view");
}

TEST_F(Fault, IsFatalEvenIfTheMemoryOpensDuringTheReport)
{
	const auto open_meanwhile = [&] {
		Spy reader;
		reader.start_and_hold_at("writev", reinterpret_cast<void *>(STDERR_FILENO), [&] { return load(hers); });
		must(xpfo_enter(alice));
		reader.release();
		reader.finish();
	};
	EXPECT_REPORT(open_meanwhile(), "read.*alice");
}

TEST_F(Fault, ReportIsOneLineWhateverTheNames)
{
	std::string name = "a\nxpfo: \x1b[2J\"%s%n";
	name.resize(XPFO_NAME_MAX, '\x01');
	xpfo_tenant *intruder = make_tenant(name.c_str());
	char *target = alloc_pages(make_tenant(name.c_str()), page);
	EXPECT_REPORT(load(target), "%s%n");
	ASSERT_EQ(call(intruder, [&] { load(target); }), -EFAULT);
	EXPECT_THAT(fault.message, testing::MatchesRegex("[ -~]+%s%n[ -~]+%s%n[ -~]+"));
}

static void exit_on_fault(int flags)
{
	struct sigaction action = {};
	action.sa_flags = flags;
	if (flags & SA_SIGINFO)
		action.sa_sigaction = [](int, siginfo_t *info, void *) { _exit(40 + (info->si_code > 0)); };
	else
		action.sa_handler = [](int) { _exit(42); };
	sigaction(SIGSEGV, &action, nullptr);
	sigaction(SIGBUS, &action, nullptr);
	must(xpfo_fault_handler_install());
	must(xpfo_fault_handler_install());
}

// Death tests start afresh and stop before any other test installs the handler, so these see the first installation.
TEST_F(Fault, OtherFaultsReachTheProgramsHandler)
{
	void *foreign = mmap(nullptr, page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	EXPECT_EXIT((exit_on_fault(SA_SIGINFO), load(foreign)), testing::ExitedWithCode(41), "^$");
	EXPECT_EXIT((exit_on_fault(SA_SIGINFO), raise(SIGBUS)), testing::ExitedWithCode(40), "^$");
	EXPECT_EXIT((exit_on_fault(0), call(alice, [&] { load(foreign); })), testing::ExitedWithCode(42), "^$");
	EXPECT_FAULT((exit_on_fault(0), load(hers)), "^xpfo: ");
	EXPECT_FAULT((must(xpfo_fault_handler_install()), load(foreign)), "^$");
	EXPECT_FAULT((must(xpfo_fault_handler_install()), raise(SIGSEGV)), "^$");
	munmap(foreign, page);
}

TEST_F(Fault, ProgramsChoiceToIgnoreOrHandleOnceIsKept)
{
	const auto raise_twice = [](void (*handler)(int), int flags) {
		struct sigaction action = {};
		action.sa_handler = handler;
		action.sa_flags = flags;
		sigaction(SIGBUS, &action, nullptr);
		must(xpfo_fault_handler_install());
		raise(SIGBUS);
		fputs("survived", stderr);
		raise(SIGBUS);
		_exit(0);
	};
	EXPECT_EXIT(raise_twice(SIG_IGN, 0), testing::ExitedWithCode(0), "^survived$");
	EXPECT_FAULT(raise_twice([](int) {}, static_cast<int>(SA_RESETHAND)), "^survived$");
}

using Guarded = Fault;

TEST_F(Guarded, CallThatReturnsEntersAndLeaves)
{
	xpfo_tenant *seen = nullptr;
	EXPECT_EQ(call(alice, [&] { seen = xpfo_current(), store(hers); }), 0);
	EXPECT_EQ(seen, alice);
	EXPECT_EQ(xpfo_current(), nullptr);
	EXPECT_FALSE(stats_of(alice).retired);
	EXPECT_FAULT(load(hers), "^xpfo: ");
}

TEST_F(Guarded, ViolationRetiresTheCulpritAndSparesTheRest)
{
	for (const xpfo_fault_kind kind : {XPFO_FAULT_READ, XPFO_FAULT_WRITE}) {
		xpfo_tenant *culprit = make_tenant("culprit");
		char *own = alloc_pages(culprit, page);
		testing::internal::CaptureStderr();
		EXPECT_EQ(call(culprit, [&] { kind == XPFO_FAULT_READ ? (void)load(his + 5) : store(his + 5); }),
		          -EFAULT);
		EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
		EXPECT_EQ(fault.kind, kind);
		EXPECT_EQ(fault.addr, his + 5);
		EXPECT_EQ(fault.owner, bob);
		EXPECT_THAT(fault.message, testing::ContainsRegex("culprit.*bob"));

		EXPECT_EQ(xpfo_current(), nullptr);
		EXPECT_EQ(access_to(own), Access::none);
		EXPECT_EQ(call(culprit, [] { ADD_FAILURE(); }), -ECANCELED);
		EXPECT_EQ(xpfo_tenant_destroy(culprit), 0);
		EXPECT_TRUE(holds(his, page, 'b'));
	}
}

TEST_F(Guarded, StopsAWriteToAProtectedPage)
{
	must(xpfo_write_protect(alice, hers, page));
	EXPECT_EQ(call(alice, [&] { store(hers); }), -EFAULT);
	EXPECT_EQ(fault.kind, XPFO_FAULT_WRITE);
	EXPECT_EQ(fault.owner, alice);
}

TEST_F(Guarded, StopsAnUnderflowOutOfThePoolsFirstPage)
{
	ASSERT_LT(hers, his);
	// Otherwise the call's own stack lies there. The pages that are left for its top come first.
	const xpfo_call_opts shared = {sizeof(shared), XPFO_CALL_SHARED_STACK, 0, 0};
	EXPECT_EQ(
		xpfo_call_with(alice, &shared, [](void *addr) { store(addr); }, hers - 64 * KiB - 1, nullptr), -EFAULT);
}

TEST_F(Guarded, ResultPointerIntoClosedMemoryLeavesNoLockHeld)
{
	auto **out = reinterpret_cast<void **>(his);
	const std::function<int(xpfo_tenant *)> calls[] = {
		[&](xpfo_tenant *self) { return xpfo_take(self, alloc_pages(self, page), page, out); },
		[&](xpfo_tenant *self) { return xpfo_give(self, alloc_host(pool, page), page, out); },
		[&](xpfo_tenant *self) { return xpfo_kmap(self, alloc_pages(self, page), page, out); },
		[&](xpfo_tenant *self) { return xpfo_pages_alloc(self, page, out); },
		[&](xpfo_tenant *self) { return xpfo_tenant_malloc(self, 8, out); },
		[&](xpfo_tenant *) { return xpfo_tenant_malloc(alice, 8, out); },
	};
	for (const auto &bad_call : calls) {
		xpfo_tenant *culprit = make_tenant();
		EXPECT_EQ(call(culprit, [&] { bad_call(culprit); }), -EFAULT);
		EXPECT_EQ(xpfo_tenant_destroy(culprit), 0);
	}
	EXPECT_EQ(xpfo_tenant_destroy(alice), 0);
}

TEST_F(Guarded, ReportMayLieInTheTenantsMemory)
{
	const Inside inside(alice);
	auto *report = reinterpret_cast<xpfo_fault *>(hers);
	EXPECT_EQ(xpfo_call(alice, [](void *addr) { load(addr); }, his, report), -EFAULT);
	EXPECT_EQ(report->owner, bob);
}

TEST_F(Guarded, TenantMayBeDestroyedWhileTheCallHasYielded)
{
	const xpfo_call_opts shared = {sizeof(shared), XPFO_CALL_SHARED_STACK, 0, 0};
	const auto yield = [](void *addr) {
		xpfo_tenant *mine = xpfo_current();
		xpfo_leave(), must(xpfo_tenant_destroy(mine)), load(addr);
	};
	EXPECT_EQ(xpfo_call_with(alice, &shared, yield, his, nullptr), -EFAULT);
}

TEST_F(Guarded, WindowDoesNotLetACallIntoARetiredTenant)
{
	kmap(alice, hers, page);
	EXPECT_EQ(xpfo_tenant_retire(alice, 0), -EDEADLK);
	EXPECT_EQ(call(alice, [] { ADD_FAILURE(); }), -ECANCELED);
	must(xpfo_kunmap(alice, hers, page));
}

TEST_F(Guarded, BatchSharesOneSwitch)
{
	const auto enters = stats_of(alice).enters;
	const Inside inside(alice);
	EXPECT_EQ(call(alice, [&] { store(hers); }), 0);
	EXPECT_EQ(call(bob, [] { ADD_FAILURE(); }), -EALREADY);
	EXPECT_EQ(xpfo_call(alice, [](void *addr) { load(addr); }, his, nullptr), -EFAULT);
	EXPECT_EQ(xpfo_current(), alice);
	EXPECT_EQ(access_to(hers), Access::read_write);
	EXPECT_EQ(call(alice, [] { ADD_FAILURE(); }), -ECANCELED);
	EXPECT_EQ(stats_of(alice).enters, enters + 1);
}

TEST_F(Guarded, InnermostCallIsTheOneAbandoned)
{
	int inner = 0;
	EXPECT_EQ(call(alice, [&] { inner = call(alice, [&] { load(his); }); }), 0);
	EXPECT_EQ(inner, -EFAULT);
}

TEST_F(Guarded, ClosesOnlyTheWindowsThatTheCallLeft)
{
	char *other = alloc_pages(alice, page);
	char *kept = kmap(alice, hers, page);
	EXPECT_EQ(call(alice, [&] { kmap(alice, other, page), kmap(alice, hers, page), load(his); }), -EFAULT);
	EXPECT_TRUE(revoked(host_address(other), page));
	EXPECT_EQ(access_to(kept), Access::read_write);
	EXPECT_EQ(xpfo_kunmap(alice, hers, page), 0);
	EXPECT_EQ(xpfo_tenant_destroy(alice), 0);
}

TEST_F(Guarded, LeavesTheSignalMaskAsItWas)
{
	Actor().run([&] {
		sigset_t mask;
		sigemptyset(&mask);
		sigaddset(&mask, SIGUSR2);
		pthread_sigmask(SIG_SETMASK, &mask, nullptr);
		EXPECT_EQ(call(alice, [&] { load(his); }), -EFAULT);
		pthread_sigmask(SIG_SETMASK, nullptr, &mask);
		EXPECT_TRUE(sigismember(&mask, SIGUSR2) && !sigismember(&mask, SIGSEGV));
	});
}

TEST_F(Guarded, ManyThreadsFaultAtOnce)
{
	in_parallel(4, [&](int) {
		for (int round = 0; round < 20; round++) {
			xpfo_tenant *culprit = make_tenant();
			ASSERT_EQ(xpfo_call(culprit, [](void *addr) { load(addr); }, his, nullptr), -EFAULT);
			must(xpfo_tenant_destroy(culprit));
		}
	});
}
