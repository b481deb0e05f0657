// SPDX-License-Identifier: MIT
// A script's guarded call, in cases that no client of the server can bring about.
#include "program.h"
#include "support/harness.h"

#include <thread>
#include <xpfo/xpfo.hpp>

// Its header is for C alone.
extern "C" {
#include "../../examples/lua/script.h"
}

namespace
{

class LuaScript : public testing::Test
{
protected:
	void SetUp() override
	{
		bob.name = "bob";
		bob.path = path.c_str();
		bob.pool = pool;
		bob.max_bytes = 16 * MiB;
		bob.limit_ms = 20000;
	}

	void TearDown() override { script_stop(&bob); }

	Folder folder;
	std::string path = folder.write("bob.lua", "function handle() return 'fine' end");
	xpfo::pool pool;
	script bob{};
};

TEST_F(LuaScript, ACrashStopsTheScriptAndNotTheProcess)
{
	text reply{};

	ASSERT_TRUE(script_start(&bob)) << bob.error;
	EXPECT_FALSE(xpfo::call(bob.tenant, [&] { return script_overread(&bob, {nullptr, 1}, &reply); }));
	EXPECT_THAT(bob.error, testing::HasSubstr("SIGSEGV"));
	EXPECT_EQ(bob.lua, nullptr);

	ASSERT_TRUE(script_start(&bob)) << bob.error;
	EXPECT_TRUE(xpfo::call(bob.tenant, [&] { return script_handle(&bob, "", &reply); }));
}

TEST_F(LuaScript, ALoadGivesUpWaitingForAnotherTenant)
{
	const xpfo::tenant alice(pool, "alice");

	bob.wait_ms = 20;
	{
		const xpfo::scoped_enter inside(alice);
		std::thread([&] { EXPECT_FALSE(script_start(&bob)); }).join();
	}
	EXPECT_STRNE(bob.error, "");
	EXPECT_TRUE(script_start(&bob)) << bob.error;
}

} // namespace
