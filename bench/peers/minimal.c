/* SPDX-License-Identifier: MIT */
/*
 * A program with as little as possible for fork to copy. It stops itself, and each time that it is continued it forks
 * LIVES children, one after the other, that write BYTES in small blocks, and then exit or crash. A thread spins on
 * BUSY_CPU if that is given.
 */
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "blocks.h"

static size_t number(const char *text)
{
	char *end;
	size_t value = strtoul(text, &end, 10);

	if (end == text || *end)
		errx(2, "'%s' is not a number", text);
	return value;
}

static _Noreturn void *spin(void *unused)
{
	(void)unused;
	for (;;)
		;
}

static void start_busy_thread(size_t cpu)
{
	pthread_t thread;
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (pthread_create(&thread, NULL, spin, NULL) || pthread_setaffinity_np(thread, sizeof(set), &set))
		errx(1, "cannot start a thread on CPU %zu", cpu);
}

static char *volatile nowhere;

static void leave_at_once(int sig)
{
	_exit(sig);
}

static void live(size_t bytes, bool crash)
{
	pid_t child = fork();
	int status;

	if (child == 0) {
		bool written = write_blocks(malloc, bytes);

		if (crash)
			*nowhere = 1;
		_exit(!written);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0)
		err(1, "fork and wait");
	if (!WIFEXITED(status) || WEXITSTATUS(status) != (crash ? SIGSEGV : 0))
		errx(1, "the child failed");
}

int main(int argc, char **argv)
{
	if (argc != 4 && argc != 5)
		errx(2, "usage: minimal exit|crash LIVES BYTES [BUSY_CPU]");

	size_t lives = number(argv[2]), bytes = number(argv[3]);
	bool crash = !strcmp(argv[1], "crash");

	if (argc == 5)
		start_busy_thread(number(argv[4]));
	/* A core dump, or a line in the kernel's log, would make a crash far slower. */
	if (crash && (signal(SIGSEGV, leave_at_once) == SIG_ERR))
		err(1, "a quiet crash");
	/* Otherwise every child would pay for setting malloc up. */
	if (!write_blocks(malloc, 1))
		err(1, "malloc");
	while (!raise(SIGSTOP))
		for (size_t i = 0; i < lives; i++)
			live(bytes, crash);
	err(1, "raise");
}
