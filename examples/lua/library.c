/* SPDX-License-Identifier: MIT */
/* Lua's standard library, less all that reaches files, processes or raw memory, and so other tenants. */
#include "library.h"

#include <lauxlib.h>
#include <lualib.h>
#include <stdint.h>
#include <stdio.h>
#include <xpfo/fault.h>

enum {
	MAX_CLOSE_STACK = 256 << 10
};

static _Thread_local uintptr_t stack_start;
static _Thread_local size_t output_left;

void library_begin(size_t max_output)
{
	output_left = max_output;
	stack_start = (uintptr_t)__builtin_frame_address(0);
}

static void put(lua_State *lua, const char *text, size_t len)
{
	if (len > output_left)
		luaL_error(lua, "too much output for one call");
	output_left -= len;
	/* The stream may call back into the program, with its lock held. */
	xpfo_hold_begin();
	fwrite(text, 1, len, stdout);
	xpfo_hold_end();
}

static void put_arguments(lua_State *lua, bool tabs)
{
	for (int i = 1, count = lua_gettop(lua); i <= count; i++) {
		size_t len;
		const char *text = luaL_tolstring(lua, i, &len);

		if (tabs && i > 1)
			put(lua, "\t", 1);
		put(lua, text, len);
		lua_pop(lua, 1);
	}
}

static int io_write(lua_State *lua)
{
	put_arguments(lua, false);
	return 0;
}

static int print(lua_State *lua)
{
	put_arguments(lua, true);
	put(lua, "\n", 1);
	return 0;
}

/* Lua does not check bytecode, which could therefore read and write anywhere. */
static int load_text(lua_State *lua)
{
	if (lua_gettop(lua) < 3)
		lua_settop(lua, 3);
	lua_pushliteral(lua, "t");
	lua_replace(lua, 3);
	lua_pushvalue(lua, lua_upvalueindex(1));
	lua_insert(lua, 1);
	lua_call(lua, lua_gettop(lua) - 1, LUA_MULTRET);
	return lua_gettop(lua);
}

/* Lua 5.4.4 limits nested C calls, but counts afresh in each coroutine that it closes. */
static int close_coroutine(lua_State *lua)
{
	if ((uintptr_t)__builtin_frame_address(0) + MAX_CLOSE_STACK < stack_start)
		return luaL_error(lua, "coroutine.close is nested too deeply");
	return lua_tocfunction(lua, lua_upvalueindex(1))(lua);
}

/* Copies a function from the table below the top of the stack to the one on top, behind a wrapper if there is one. */
static void keep(lua_State *lua, const char *name, lua_CFunction wrapper)
{
	lua_getfield(lua, -2, name);
	if (wrapper)
		lua_pushcclosure(lua, wrapper, 1);
	lua_setfield(lua, -2, name);
}

void library_open(lua_State *lua)
{
	static const luaL_Reg whole[] = {
		{LUA_GNAME, luaopen_base},        {LUA_COLIBNAME, luaopen_coroutine}, {LUA_MATHLIBNAME, luaopen_math},
		{LUA_STRLIBNAME, luaopen_string}, {LUA_TABLIBNAME, luaopen_table},    {LUA_UTF8LIBNAME, luaopen_utf8},
	};
	static const luaL_Reg io[] = {{"write", io_write}, {NULL, NULL}};
	int top = lua_gettop(lua);

	for (size_t i = 0; i < sizeof(whole) / sizeof(*whole); i++)
		luaL_requiref(lua, whole[i].name, whole[i].func, true);

	lua_pushnil(lua);
	lua_setglobal(lua, "dofile");
	lua_pushnil(lua);
	lua_setglobal(lua, "loadfile");
	lua_getglobal(lua, "load");
	lua_pushcclosure(lua, load_text, 1);
	lua_setglobal(lua, "load");
	lua_register(lua, "print", print);

	lua_getglobal(lua, LUA_COLIBNAME);
	lua_pushvalue(lua, -1);
	keep(lua, "close", close_coroutine);

	lua_newtable(lua);
	luaL_setfuncs(lua, io, 0);
	lua_setglobal(lua, LUA_IOLIBNAME);

	luaopen_os(lua);
	lua_newtable(lua);
	keep(lua, "clock", NULL);
	keep(lua, "date", NULL);
	keep(lua, "difftime", NULL);
	keep(lua, "time", NULL);
	lua_setglobal(lua, LUA_OSLIBNAME);

	lua_settop(lua, top);
}
