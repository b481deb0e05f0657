// SPDX-License-Identifier: MIT
// What clients can send to the server, and how much of its memory they can take.
#include "server_fixture.h"

#include <deque>
#include <filesystem>
#include <fstream>
#include <sys/resource.h>

namespace
{

std::string repeated(const std::string &text, size_t count)
{
	std::string all;
	while (count--)
		all += text;
	return all;
}

size_t resident_bytes(pid_t pid)
{
	size_t mapped, resident;
	if (!(std::ifstream("/proc/" + std::to_string(pid) + "/statm") >> mapped >> resident))
		throw std::runtime_error("cannot read the worker's memory");
	return resident * page;
}

long sockets_of(pid_t pid)
{
	std::error_code closed_meanwhile;
	long count = 0;
	for (const auto &entry : std::filesystem::directory_iterator("/proc/" + std::to_string(pid) + "/fd"))
		count += entry.is_socket(closed_meanwhile);
	return count;
}

// Keeps a worker stopped while it lives.
class Paused
{
public:
	explicit Paused(pid_t worker) : pid(worker)
	{
		EXPECT_EQ(kill(pid, SIGSTOP), 0);
		EXPECT_TRUE(eventually([&] {
			std::string line;
			std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), line);
			return line.find(") T ") != std::string::npos;
		}));
	}
	Paused(const Paused &) = delete;
	~Paused() { EXPECT_EQ(kill(pid, SIGCONT), 0); }

private:
	pid_t pid;
};

class ServerInput : public Server
{
protected:
	void SetUp() override { folder.write("a.lua", counter); }

	// Sends the bytes on a connection of their own, and returns the only reply.
	Reply only_reply_to(const std::string &bytes)
	{
		Client once(port);
		once.send_bytes(bytes);
		Reply reply = once.receive();
		EXPECT_EQ(once.receive().status, 0) << "the server hangs up";
		return reply;
	}

	// Each round trip takes a pass of the worker's loop, in which it also reads from its other clients.
	static void let_it_read(Client &through, int passes)
	{
		while (passes--)
			ASSERT_EQ(through.get("/no/page").status, 404);
	}
};

TEST_F(ServerInput, ABodyIsRefusedWithoutWaitingForItsEnd)
{
	start({});
	for (std::string rest : {"Transfer-Encoding: chunked\r\n\r\n1\r\n", "Content-Length: 999999999999\r\n\r\n"})
		EXPECT_EQ(only_reply_to("GET /a HTTP/1.1\r\n" + rest).status, 413) << rest;
	EXPECT_EQ(only_reply_to("GET /a HTTP/1.0\r\nContent-Length: 0\r\n\r\n"), ok("1"));
}

TEST_F(ServerInput, NoPartOfARequestMayGoOnForEver)
{
	const std::string line = "GET /a HTTP/1.1\r\n", chunked = line + "Transfer-Encoding: chunked\r\n\r\n";
	start({});
	pid_t worker = worker_pid();
	long others = sockets_of(worker);
	for (const auto &[first, unit] : std::vector<std::pair<std::string, std::string>>{
		     {"GET /a?", "q"},
		     {line, "a: b\r\n"},
		     {line + "a: b\r\n", " folded\r\n"},
		     {chunked, "0"},
		     {chunked, "\r\n"},
		     {chunked + "0\r\nTrailer: ", "0"},
		     {chunked + "0\r\n", "a:\n"},
	     }) {
		Client endless(port);
		let_it_read(endless, 1);
		endless.send_bytes(first);
		endless.flood(unit, MiB);
		ASSERT_TRUE(eventually([&] { return sockets_of(worker) == others; })) << first << unit;
	}
	EXPECT_EQ(get("/a"), ok("1"));
}

TEST_F(ServerInput, AHeadMayReachItsLimitAndNoMore)
{
	const std::string frame = "GET /a? HTTP/1.0", query(64 * KiB - frame.size(), 'q');
	start({});
	EXPECT_EQ(only_reply_to("GET /a?" + query + " HTTP/1.0\n\n"), ok(query + "1"));
	EXPECT_EQ(only_reply_to("GET /a?q" + query + " HTTP/1.0\n\n").status, 400);
	EXPECT_EQ(only_reply_to("GET /a HTTP/1.0\r\n" + repeated("a: " + std::string(200, 'b') + "\r\n", 300) + "\r\n"),
	          ok("2"));
	for (int i = 3; i < 8; i++)
		EXPECT_EQ(get("/a?" + query.substr(100)), ok(query.substr(100) + std::to_string(i)))
			<< "each by itself";
}

TEST_F(ServerInput, AMalformedRequestEndsItsConnection)
{
	start({});
	for (std::string head : {"", "GET", "GET /a", "GET HTTP/1.1", "GET /a HTTP/2.0", "GET //[ HTTP/1.1",
	                         "GET /a HTTP/1.1\r\nno colon"})
		EXPECT_EQ(only_reply_to(head + "\r\n\r\nGET /a HTTP/1.0\r\n\r\n").status, 400) << head;
	EXPECT_EQ(only_reply_to("POST /a HTTP/1.1\r\n\r\n").status, 501);
	EXPECT_EQ(get("/a"), ok("1"));
}

TEST_F(ServerInput, RequestsMayArriveAByteAtATimeAndChooseWhetherToKeepAlive)
{
	start({});
	Client slow(port);
	for (char byte : std::string("GET /a?x HTTP/1.0\r\nconnection: Keep-Alive\n\r\n")) {
		slow.send_bytes({byte});
		let_it_read(*client, 2);
	}
	EXPECT_EQ(slow.receive(), ok("x1"));
	EXPECT_EQ(slow.get("/a"), ok("2"));
	EXPECT_EQ(only_reply_to("GET http://localhost/a HTTP/1.1\nConnection: close\n\n"), ok("3"));
}

TEST_F(ServerInput, PipelinedRequestsAreAllAnsweredInOrder)
{
	start({"--workers=2"});
	client->send_bytes(repeated(
		"GET /a HTTP/1.1\r\nPad: " + std::string(777, 'x') + "\r\n\r\nGET /no/page HTTP/1.1\r\n\r\n", 100));
	client->finish_sending();
	for (int i = 1; i <= 100; i++) {
		ASSERT_EQ(client->receive(), ok(std::to_string(i)));
		ASSERT_EQ(client->receive().status, 404);
	}
	EXPECT_EQ(client->receive().status, 0);
}

TEST_F(ServerInput, AClientThatPipelinesAndNeverReadsIsHeldBack)
{
	folder.write("big.lua", "local big = ('x'):rep(1 << 20) function handle() return big end");
	start({});
	pid_t worker = worker_pid();
	size_t before = resident_bytes(worker);
	Client deaf(port);
	deaf.flood("GET /big HTTP/1.1\r\n\r\n", 128 * MiB);
	EXPECT_LT(resident_bytes(worker), before + 64 * MiB);
	EXPECT_EQ(get("/a"), ok("1"));
	EXPECT_EQ(deaf.receive().body.size(), MiB);
}

TEST_F(ServerInput, AClientThatIsStuckSendingIsDroppedBeforeOneThatIsOnlySlow)
{
	folder.write("big.lua", "function handle() print 'ran' return ('x'):rep(16 << 20) end");
	start({"--timeout-ms=7000", "--reply-cap-mib=16"});
	pid_t worker = worker_pid();
	long others = sockets_of(worker);
	Client slow(port), stuck(port);
	for (Client *each : {&slow, &stuck}) {
		each->send("/big");
		ASSERT_EQ(server->read_line(), "ran\n");
	}
	stuck.send("/a");
	ASSERT_TRUE(eventually([&] { return sockets_of(worker) < others + 2; }));
	EXPECT_EQ(slow.receive().body.size(), 16 * MiB);
}

TEST_F(ServerInput, UnreadInputDoesNotCutTheLastReplyShortAtShutdown)
{
	folder.write("big.lua", "function handle() print 'ran' return ('x'):rep(16 << 20) end");
	start({"--grace-ms=60000", "--reply-cap-mib=16"});
	client->send_bytes("GET /big HTTP/1.1\r\nConnection: close\r\n\r\n");
	ASSERT_EQ(server->read_line(), "ran\n");
	client->send("/a");
	ASSERT_EQ(kill(server->pid, SIGTERM), 0);
	EXPECT_EQ(client->receive().body.size(), 16 * MiB);
	EXPECT_EQ(server->finish(), 0) << server->output;
}

TEST_F(ServerInput, AHeadThatTricklesInForEverTimesOut)
{
	start({"--timeout-ms=250"});
	client->send_bytes("GET /a?");
	EXPECT_TRUE(eventually([&] {
		try {
			client->send_bytes("q");
			EXPECT_EQ(usleep(10000), 0);
			return false;
		} catch (const std::system_error &) {
			return true;
		}
	}));
}

TEST_F(ServerInput, TinyHeadersCannotMultiplyTheirSize)
{
	start({});
	pid_t worker = worker_pid();
	size_t before = resident_bytes(worker);
	std::deque<Client> clients;
	for (int i = 0; i < 50; i++)
		clients.emplace_back(port).send_bytes("GET /a HTTP/1.1\n" + repeated("a:\n", 20000));
	let_it_read(*client, 30);
	EXPECT_LT(resident_bytes(worker), before + 40 * MiB);
	EXPECT_EQ(clients.back().receive().status, 0) << "the server hangs up";
	EXPECT_EQ(only_reply_to("GET /a HTTP/1.0\n" + repeated("a:\n", 900) + "\n"), ok("1"));
}

TEST_F(ServerInput, ConnectionsAreCappedAndStalledOnesMakeWay)
{
	const int crowd = 1100;
	rlimit files;
	ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &files), 0);
	SKIP_UNLESS(files.rlim_max > crowd + 100, "the limit on descriptors is too low");
	set_limit(RLIMIT_NOFILE, files.rlim_max);
	start({});
	pid_t worker = worker_pid();
	long others = sockets_of(worker);
	std::deque<Client> stalled;
	for (int i = 0; i < crowd; i++)
		stalled.emplace_back(port).send_bytes("GET /a");
	EXPECT_EQ(Client(port).get("/a"), ok("1"));
	EXPECT_LE(sockets_of(worker), others + 1024);
	stalled.clear();
	set_limit(RLIMIT_NOFILE, files.rlim_cur);
}

TEST_F(ServerInput, ClientsThatLeaveCannotPileUpRequestsForAnotherWorker)
{
	start({"--workers=2", "--connections=8"});
	int owner = int(stat("tenant=a", "worker"));
	pid_t asker = worker_pid(1 - owner);
	size_t before = resident_bytes(asker);
	{
		Paused busy(worker_pid(owner));
		for (int i = 0; i < 500; i++)
			Client(port).send("/a?" + std::string(60000, 'q'));
		// Long enough for stalled clients to be dropped, which these must not be taken for.
		ASSERT_EQ(usleep(1400000), 0);
		EXPECT_LT(resident_bytes(asker), before + 16 * MiB);
	}
	EXPECT_EQ(Client(port).get("/a").status, 200);
}

TEST_F(ServerInput, RepliesForAllOtherWorkersShareOneBacklog)
{
	folder.write("big.lua", "function handle() print 'ran' return ('x'):rep(2 << 20) end");
	start({"--workers=3", "--backlog-mib=1", "--protect=none"}); // with no batch, which has a backlog of its own
	int owner = int(stat("tenant=big", "worker"));
	const pid_t pids[] = {worker_pid(owner), worker_pid((owner + 1) % 3), worker_pid((owner + 2) % 3)};
	auto busy = std::make_unique<Paused>(pids[0]);
	std::deque<Client> clients;
	for (pid_t other : {pids[1], pids[2]}) {
		Paused elsewhere(other);
		Client clock(port);
		let_it_read(clients.emplace_back(port), 1);
		clients.back().send("/big");
		let_it_read(clock, 5);
	}
	{
		Paused first(pids[1]), second(pids[2]);
		busy.reset();
		ASSERT_EQ(server->read_line(), "ran\n");
		ASSERT_EQ(server->read_line(), "ran\n");
		let_it_read(*std::make_unique<Client>(port), 1);
	}
	const std::vector<int> statuses = {clients[0].receive().status, clients[1].receive().status};
	EXPECT_THAT(statuses, testing::UnorderedElementsAre(200, 503));
	EXPECT_EQ(clients[0].get("/big").status, 200) << "once the backlog has gone";
}

TEST_F(ServerInput, ALargeStatisticsPageRespectsTheBacklog)
{
	for (int i = 0; i < 100; i++)
		folder.write(std::string(240, ' ') + std::to_string(i) + ".lua", "");
	folder.write("big.lua", "function handle() print 'ran' return ('x'):rep(16 << 20) end");
	start({"--reply-cap-mib=16", "--backlog-mib=1", "--protect=none"});
	EXPECT_GT(get("/-/stats").body.size(), 64 * KiB);
	Client deaf(port);
	deaf.send("/big");
	ASSERT_EQ(server->read_line(), "ran\n");
	EXPECT_THAT(get("/-/stats"), Fails(503, "too many large replies"));
}

} // namespace
