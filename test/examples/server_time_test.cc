// SPDX-License-Identifier: MIT
// Ways for a script to outlast the server's time limit. All times are the worker's CPU time.
#include "server_fixture.h"

namespace
{

class ServerTime : public Server
{
protected:
	void SetUp() override { SKIP_UNLESS(!under_tsan, "ThreadSanitizer holds signals back while Lua runs"); }

	// Each pass of the collector over `links` finds only a few more live keys, so a collection takes seconds.
	// Nothing collects until the statement, which is repeated, has filled the cap.
	void expect_stopped_in_time(const std::string &statement)
	{
		folder.write("a.lua", R"(
			collectgarbage('stop')
			local count, nodes, dates = 30011, {}, {}
			for i = 0, count - 1 do
				nodes[i], dates[i] = {}, {year = 2000, month = 1, day = 1}
			end
			links, root = setmetatable({}, {__mode = 'k'}), nodes[0]
			for i = 1, count - 1 do
				links[nodes[(i - 1) * 7919 % count]] = nodes[i * 7919 % count]
			end
			nodes = nil
			function handle()
				for i = 0, math.maxinteger do )" +
		                              statement + R"( end
			end
		)");
		start({"--time-limit-ms=300", "--cap-mib=16"});
		ASSERT_EQ(stat("tenant=a", "running"), 1);
		pid_t worker = worker_pid();
		long before = cpu_ms(worker);
		EXPECT_THAT(get("/a"), Fails(500, "time limit"));
		EXPECT_LT(cpu_ms(worker) - before, 600);
	}

	static long cpu_ms(pid_t pid)
	{
		clockid_t clock;
		timespec used;

		if (clock_getcpuclockid(pid, &clock) || clock_gettime(clock, &used))
			throw std::runtime_error("cannot read the worker's CPU time");
		return used.tv_sec * 1000 + used.tv_nsec / 1000000;
	}
};

TEST_F(ServerTime, AnEmergencyCollectionInOsDateIsStopped)
{
	expect_stopped_in_time("os.date('*t')");
}

TEST_F(ServerTime, AnEmergencyCollectionInOsTimeIsStopped)
{
	expect_stopped_in_time("os.time(dates[i])");
}

TEST_F(ServerTime, TheLimitHoldsInAServerThatWasStartedWithItsSignalBlocked)
{
	sigset_t ticks, before;

	folder.write("a.lua", "function handle() local t = os.clock() repeat until os.clock() > t + 1 return 1 end");
	sigemptyset(&ticks);
	sigaddset(&ticks, SIGXCPU);
	ASSERT_EQ(pthread_sigmask(SIG_BLOCK, &ticks, &before), 0);
	start({"--time-limit-ms=50"});
	ASSERT_EQ(pthread_sigmask(SIG_SETMASK, &before, nullptr), 0);
	EXPECT_THAT(get("/a"), Fails(500, "time limit"));
}

TEST_F(ServerTime, AFinalizerThatLoopsWhileItsInterpreterClosesIsStopped)
{
	SKIP_UNLESS(!under_asan, "on malloc, an abandoned interpreter does leak");
	folder.write("a.lua", "x = setmetatable({}, {__gc = function() while true do end end}) error 'oops'");
	start({"--time-limit-ms=50", "--protect=none"});
	EXPECT_THAT(get("/a"), Fails(500, "oops"));
	EXPECT_LT(cpu_ms(worker_pid()), 1000);
}

} // namespace
