/* SPDX-License-Identifier: MIT */
/* Tests of guarded calls. They are plain C, so that they also run under Valgrind and on an emulated arm64. */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xpfo/batch.h>
#include <xpfo/fault.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define MS 1000000ULL

#define NOINLINE __attribute__((noinline))

/* For code whose bugs are meant for the hardware, and whose locals are meant for the real stack. */
#define UNCHECKED __attribute__((noinline, no_sanitize("address", "thread", "undefined")))

/* What a case cannot run under. */
enum hindrance {
	ASAN = 1,
	TSAN = 2,
	VALGRIND = 4,
	EMULATOR = 8, /* QEMU ignores most of madvise() */
	SANITIZERS = ASAN | TSAN,
};

extern unsigned under;

struct test_case {
	const char *name;
	void (*run)(void);
	unsigned not_under;
	struct test_case *next;
};

void add_case(struct test_case *test);

/* Each case runs in a process of its own, with a pool and two tenants. */
#define CASE(name, not_under)                                                                                          \
	static void name(void);                                                                                        \
	__attribute__((constructor)) static void add_##name(void)                                                      \
	{                                                                                                              \
		static struct test_case test = {#name, name, (not_under), NULL};                                       \
		add_case(&test);                                                                                       \
	}                                                                                                              \
	static void name(void)

void expect(bool holds, const char *text, const char *file, int line);
#define EXPECT(condition) expect(condition, #condition, __FILE__, __LINE__)

extern struct xpfo_pool_opts opts;
extern struct xpfo_pool *pool;
extern struct xpfo_tenant *alice, *bob;
extern struct xpfo_fault fault;

/* Starts again with the current opts. */
void rebuild(void);

struct xpfo_tenant *make_tenant(unsigned flags, size_t stack_bytes);
struct xpfo_tenant_stats stats_of(struct xpfo_tenant *tenant);

/* A guarded call that fills the global fault. */
int call(struct xpfo_tenant *tenant, unsigned flags, unsigned long long cpu_ns, void (*fn)(void *arg), void *arg);

/* Whether the call is abandoned for this reason, and its tenant can then be destroyed. */
bool ends_with(enum xpfo_fault_kind kind, unsigned flags, unsigned long long cpu_ns, void (*fn)(void *arg), void *arg);

/* The signal that kills a child that runs fn with a new pool, or 0. */
int fatal_signal_of(void (*fn)(void));

/* Asks the kernel. */
bool can_read(const void *addr);
size_t pool_memory(void);

/* How often the secret lies in the process's private, writable memory, but for the caller's frames. */
size_t copies_in_host_memory(void);

/* Computes the secret, which is nowhere in the program. */
#define SECRET_LEN 16
void write_secret(char *to);
bool is_secret(const char *at);

pthread_t start_thread(void *(*run)(void *arg), void *arg);
void await(atomic_int *counter, int value);

void do_nothing(void *unused);
void recurse(void *unused);
void spin(void *unused);

/* Stores in *out an address in its own frame. */
void note_frame(void *out);
