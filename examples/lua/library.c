/* SPDX-License-Identifier: MIT */
/* Lua's standard library, less all that reaches files, processes or raw memory, and so other tenants. */
#include "library.h"

#include <lauxlib.h>
#include <limits.h>
#include <lualib.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "watchdog.h"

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
	watchdog_hold();
	fwrite(text, 1, len, stdout);
	watchdog_release();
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

/*
 * libc's calendar takes a lock, so the watchdog must wait for it. Lua's own os.date and os.time mix those calls with
 * work on the script's heap, which can take any time. These two do the same jobs, and hold the watchdog for libc alone.
 */

static void set_date_fields(lua_State *lua, const struct tm *date)
{
	const struct {
		const char *name;
		lua_Integer value;
	} fields[] = {
		{"year", date->tm_year + 1900LL}, {"month", date->tm_mon + 1}, {"day", date->tm_mday},
		{"hour", date->tm_hour},          {"min", date->tm_min},       {"sec", date->tm_sec},
		{"yday", date->tm_yday + 1},      {"wday", date->tm_wday + 1},
	};

	for (size_t i = 0; i < sizeof(fields) / sizeof(*fields); i++) {
		lua_pushinteger(lua, fields[i].value);
		lua_setfield(lua, -2, fields[i].name);
	}
	if (date->tm_isdst >= 0) {
		lua_pushboolean(lua, date->tm_isdst);
		lua_setfield(lua, -2, "isdst");
	}
}

/* Adds what the conversion at the start of the format stands for, and returns its length. Only those of C99 pass. */
static size_t add_conversion(lua_State *lua, luaL_Buffer *text, const char *format, const struct tm *date)
{
	const char *letters = "aAbBcCdDeFgGhHIjmMnprRStTuUVwWxXyYzZ%";
	char conversion[4] = {0}, piece[250];
	size_t len = 2;

	if (format[1] == 'E' || format[1] == 'O') {
		letters = format[1] == 'E' ? "cCxXyY" : "deHImMSuUVwWy";
		len = 3;
	}
	if (!format[len - 1] || !strchr(letters, format[len - 1]))
		luaL_argerror(lua, 1, lua_pushfstring(lua, "invalid conversion specifier '%s'", format));
	memcpy(conversion, format, len);
	watchdog_hold();
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
	size_t piece_len = strftime(piece, sizeof(piece), conversion, date);
#pragma GCC diagnostic pop
	watchdog_release();
	luaL_addlstring(text, piece, piece_len);
	return len;
}

static int os_date(lua_State *lua)
{
	size_t len;
	const char *format = luaL_optlstring(lua, 1, "%c", &len), *end = format + len;
	time_t when = lua_isnoneornil(lua, 2) ? time(NULL) : (time_t)luaL_checkinteger(lua, 2);
	bool utc = *format == '!';
	struct tm date;
	luaL_Buffer text;

	watchdog_hold();
	bool valid = utc ? gmtime_r(&when, &date) : localtime_r(&when, &date);
	watchdog_release();
	if (!valid)
		return luaL_error(lua, "the time is out of the calendar's range");
	format += utc;
	if (!strcmp(format, "*t")) {
		lua_createtable(lua, 0, 9);
		set_date_fields(lua, &date);
		return 1;
	}
	luaL_buffinit(lua, &text);
	while (format < end) {
		if (*format == '%')
			format += add_conversion(lua, &text, format, &date);
		else
			luaL_addchar(&text, *format++);
	}
	luaL_pushresult(&text);
	return 1;
}

/* Returns a field of the first argument, less the origin. A negative fallback means that the field is required. */
static int date_field(lua_State *lua, const char *name, int origin, int fallback)
{
	bool absent = lua_getfield(lua, 1, name) == LUA_TNIL;
	int is_integer;
	lua_Integer value = lua_tointegerx(lua, -1, &is_integer);

	lua_pop(lua, 1);
	if (absent)
		return fallback >= 0 ? fallback : luaL_error(lua, "field '%s' missing in date table", name);
	if (!is_integer)
		return luaL_error(lua, "field '%s' is not an integer", name);
	if (value < (lua_Integer)INT_MIN + origin || value > (lua_Integer)INT_MAX + origin)
		return luaL_error(lua, "field '%s' is out-of-bound", name);
	return (int)(value - origin);
}

static int os_time(lua_State *lua)
{
	struct tm date = {.tm_wday = -1}; /* mktime() sets it unless it fails */

	if (lua_isnoneornil(lua, 1)) {
		lua_pushinteger(lua, time(NULL));
		return 1;
	}
	luaL_checktype(lua, 1, LUA_TTABLE);
	date.tm_year = date_field(lua, "year", 1900, -1);
	date.tm_mon = date_field(lua, "month", 1, -1);
	date.tm_mday = date_field(lua, "day", 0, -1);
	date.tm_hour = date_field(lua, "hour", 0, 12);
	date.tm_min = date_field(lua, "min", 0, 0);
	date.tm_sec = date_field(lua, "sec", 0, 0);
	date.tm_isdst = lua_getfield(lua, 1, "isdst") == LUA_TNIL ? -1 : lua_toboolean(lua, -1);

	watchdog_hold();
	time_t when = mktime(&date);
	watchdog_release();
	if (date.tm_wday < 0)
		return luaL_error(lua, "the date is out of the calendar's range");
	lua_settop(lua, 1);
	set_date_fields(lua, &date);
	lua_pushinteger(lua, when);
	return 1;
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
	static const luaL_Reg calendar[] = {{"date", os_date}, {"time", os_time}, {NULL, NULL}};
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
	keep(lua, "difftime", NULL);
	luaL_setfuncs(lua, calendar, 0);
	lua_setglobal(lua, LUA_OSLIBNAME);

	lua_settop(lua, top);
}
