/* SPDX-License-Identifier: MIT */
/* Tests of xpfo-blocking. Each case runs inside alice, in a process of its own, and prints what its calls return. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>
#include <xpfo/fault.h>

#define MS 1000000L

struct test_case {
	const char *name;
	void (*run)(void);
	bool needs_library;
	struct test_case *next;
};

void add_case(struct test_case *test);

#define ANY_CASE(name, needs_library)                                                                                  \
	static void name(void);                                                                                        \
	__attribute__((constructor)) static void add_##name(void)                                                      \
	{                                                                                                              \
		static struct test_case test = {#name, name, (needs_library), NULL};                                   \
		add_case(&test);                                                                                       \
	}                                                                                                              \
	static void name(void)

/* What it prints must not depend on the library. */
#define CASE(name) ANY_CASE(name, false)

/* It would hang without the library. It prints nothing, and starts in no tenant. */
#define LIBRARY_CASE(name) ANY_CASE(name, true)

void expect(bool holds, const char *text, const char *file, int line);
#define EXPECT(condition) expect(condition, #condition, __FILE__, __LINE__)

/* Prints the value, and the errno that computing it left. */
#define SHOW(value) (errno = EDOM, show((long)(value), #value))
void show(long value, const char *text);

/* The same, for a call that must not step out. */
#define AT_ONCE(value) (count_enters(), SHOW(value), EXPECT(!count_enters()))

/* The same, for a call that waits until another thread runs act. With the library, that first makes a call in bob. */
#define AFTER(act, value) (when_asleep(act), SHOW(value), finish_acting())

/* The same, for a call that takes at least 5 ms and then gives up. With the library, it must step out. */
#define TIMES_OUT(value) (start_timing(), SHOW(value), finish_timing())

void when_asleep(void (*act)(void));
void finish_acting(void);
void start_timing(void);
void finish_timing(void);

/* For an act: returns once the case's thread is asleep in its call again. */
void await_sleep(void);

/* How often alice has been entered since the last call. */
unsigned long long count_enters(void);

extern struct xpfo_pool *pool;
extern struct xpfo_tenant *alice, *bob;

/* Whether the case's waits are to happen outside. */
extern bool diverted;

struct xpfo_tenant *make_tenant(void);
struct xpfo_tenant_stats stats_of(struct xpfo_tenant *tenant);

/* Zeroed memory of the current tenant's, if there is one. */
void *private_memory(size_t size);

/* Runs act in alice, if the case runs there. */
void in_alice(void (*act)(void *arg), void *arg);

pthread_t start_thread(void *(*run)(void *arg), void *arg);
void join(pthread_t thread);

/* The time that is ms away. It is valid until the thread's next call. */
const struct timespec *in_ms(clockid_t clock, long ms);

/* These acts signal the case's thread, whose handler has SA_RESTART only in the second, and wait for the handler. */
void interrupt(void);
void interrupt_with_restart(void);

/* The case's end of a connection is ends[0]. */
extern int ends[2];
void connect_ends(int type);

/* An act that writes "hello" to ends[1]. */
void say_hello(void);
