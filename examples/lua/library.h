/* SPDX-License-Identifier: MIT */
/* The part of Lua's standard library that a tenant may use. */
#ifndef LIBRARY_H
#define LIBRARY_H

#include <lua.h>

/* Opens it in a new interpreter. Raises a Lua error when memory runs out. */
void library_open(lua_State *lua);

/* Call it before running Lua on this thread. It notes where the C stack stands, and how many bytes may be printed. */
void library_begin(size_t max_output);

#endif
