/* SPDX-License-Identifier: MIT */
/*
 * A program with as little as possible for fork to copy. It stops itself, and each time that it is continued it forks
 * LIVES children, one after the other, that write BYTES in small blocks. A thread spins on BUSY_CPU if that is given.
 */
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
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

static void live(size_t bytes)
{
	pid_t child = fork();
	int status;

	if (child == 0)
		_exit(!write_blocks(malloc, bytes));
	if (child < 0 || waitpid(child, &status, 0) < 0)
		err(1, "fork and wait");
	if (status)
		errx(1, "the child failed");
}

int main(int argc, char **argv)
{
	if (argc != 3 && argc != 4)
		errx(2, "usage: minimal LIVES BYTES [BUSY_CPU]");

	size_t lives = number(argv[1]), bytes = number(argv[2]);

	if (argc == 4)
		start_busy_thread(number(argv[3]));
	/* Otherwise every child would pay for setting malloc up. */
	if (!write_blocks(malloc, 1))
		err(1, "malloc");
	while (!raise(SIGSTOP))
		for (size_t i = 0; i < lives; i++)
			live(bytes);
	err(1, "raise");
}
