/* SPDX-License-Identifier: MIT */
/* A thread_local std::string that has a value for each tenant. */
#pragma once

#include "util/base.h"

/*
 * Takes a thread_local that the current tenant's code has just constructed, if it is an empty string. The caller then
 * registers strings_destroy() in place of its destructor.
 */
bool strings_take(void *object, void (*destroy)(void *object));
void strings_destroy(void *object);

/* The thread has entered a tenant, or is about to leave it. */
void strings_bring_in(void);
void strings_put_away(void);
