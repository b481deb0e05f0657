// SPDX-License-Identifier: MIT
// The first example and the demo, run as a user would.
#include "program.h"
#include "support/harness.h"

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

TEST(FirstExample, AliceReadsHerSecretAndBobIsStopped)
{
	Program first({FIRST});
	EXPECT_EQ(first.finish(), 0);
	EXPECT_THAT(first.output, ContainsRegex("^alice reads 'A'\nstopped: [^\n]*read[^\n]*alice[^\n]*\n$"));
}

TEST(Demo, TheOverreadLeaksOnMallocAndIsStoppedOnLibxpfo)
{
	Program demo({DEMO});
	EXPECT_EQ(demo.finish(), 0);
	EXPECT_THAT(demo.output, HasSubstr("prime number 5133 is 49999"));
	EXPECT_THAT(demo.output, HasSubstr("with plain malloc\n  LEAKED: alice's API key is 7f3a"));
	std::string guarded = demo.output.substr(demo.output.rfind("with libxpfo"));
	EXPECT_THAT(guarded, ContainsRegex("STOPPED: [^\n]*alice.lua[^\n]*\n  alice.lua is still served"));
	EXPECT_THAT(guarded, Not(HasSubstr("API key")));
}

TEST(Demo, RunsTheScriptsThatItIsGivenInSeparateInterpreters)
{
	Folder folder;
	Program demo({DEMO, folder.write("one.lua", "shared = 1 print('one', shared) io.write(2, '\\n')"),
	              folder.write("saved on windows.lua", "\xef\xbb\xbf-- two\r\nprint('two', shared)\r\n"),
	              folder.write("three", "#!/usr/bin/lua\nfunction handle() return os.date('!%Y', 0) end")});
	EXPECT_EQ(demo.finish(), 0);
	EXPECT_THAT(demo.output, HasSubstr("one\t1\n2\n"));
	EXPECT_THAT(demo.output, HasSubstr("two\tnil\n"));
	EXPECT_THAT(demo.output, HasSubstr("handle() returned: 1970\n"));
}

TEST(Demo, ALongScriptKeepsItsLineNumbersAfterAByteOrderMarkAndAShebang)
{
	Folder folder;
	std::string script = "\xef\xbb\xbf#!" + std::string(9000, '/') + std::string(9000, '\n') + "error 'here'";
	Program demo({DEMO, folder.write("long.lua", script)});
	EXPECT_EQ(demo.finish(), 1);
	EXPECT_THAT(demo.output, HasSubstr("long.lua:9001: here"));
}

TEST(Demo, PrintsAllOfAScriptsOutputUnchanged)
{
	Folder folder;
	Program demo({DEMO, folder.write("loud.lua", R"(print(('x'):rep(2 << 20) .. '\27[0m'))")});
	EXPECT_EQ(demo.finish(), 0);
	EXPECT_TRUE(demo.output.find(std::string(2 * MiB, 'x') + "\33[0m\n") != std::string::npos);
}

TEST(Demo, ABadScriptIsNamedAndTheRestRun)
{
	Folder folder;
	Program demo({DEMO, folder.write("bad.lua", "\nif"), folder.path + "/missing.lua", folder.path,
	              folder.write("good.lua", "print 'still here'")});
	EXPECT_EQ(demo.finish(), 1);
	for (const char *part : {"bad.lua:2:", "missing.lua: No such file", "Is a directory", "still here", "STOPPED"})
		EXPECT_THAT(demo.output, HasSubstr(part));
}
