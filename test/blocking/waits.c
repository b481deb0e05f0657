/* SPDX-License-Identifier: MIT */
/* Polls, sleeps, joins and children. */
#include "cases.h"

#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <threads.h>

int __poll_chk(struct pollfd *fds, nfds_t count, int ms, size_t room);
int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask, size_t room);

static const struct timespec short_time = {0, 10 * MS}, bad_time = {0, -1};

static void consume(void)
{
	EXPECT(read(ends[0], (char[5]){0}, 5) == 5);
}

/* Blocks SIGUSR1, and returns a mask that lets it in. */
static sigset_t block_interrupts(void)
{
	sigset_t one, before = {0};

	EXPECT(!sigemptyset(&one) && !sigaddset(&one, SIGUSR1) && !pthread_sigmask(SIG_BLOCK, &one, &before));
	return before;
}

CASE(polls)
{
	struct pollfd *fds = private_memory(300 * sizeof(*fds));

	connect_ends(SOCK_STREAM);
	for (int i = 0; i < 300; i++)
		fds[i] = (struct pollfd){i == 299 ? ends[0] : -1, POLLIN, POLLERR};
	AT_ONCE(poll(fds, 300, 0));
	AT_ONCE(ppoll(fds, 300, &bad_time, NULL));
	TIMES_OUT(__poll_chk(fds, 300, 10, 300 * sizeof(*fds)));
	TIMES_OUT(__ppoll_chk(fds, 300, &short_time, NULL, 300 * sizeof(*fds)));
	TIMES_OUT(poll(NULL, 0, 10));
	AFTER(interrupt_with_restart, poll(fds, 300, -1));

	sigset_t mask = block_interrupts();

	AFTER(interrupt, ppoll(fds, 300, NULL, &mask));
	AFTER(say_hello, poll(fds, 300, -1));
	SHOW(fds[0].revents * 100 + fds[299].revents);
	AT_ONCE(poll(fds, 300, -1));
}

static fd_set *only(fd_set *set, int fd)
{
	FD_ZERO(set);
	FD_SET(fd, set);
	return set;
}

CASE(selects)
{
	struct timeval time = {0, 10000};
	fd_set set;

	connect_ends(SOCK_STREAM);
	TIMES_OUT(select(ends[0] + 1, only(&set, ends[0]), NULL, NULL, &time));
	SHOW(time.tv_usec + FD_ISSET(ends[0], &set));
	TIMES_OUT(pselect(0, NULL, NULL, NULL, &short_time, NULL));
	AT_ONCE(select(ends[0] + 1, NULL, only(&set, ends[0]), NULL, NULL));
	EXPECT(!close(dup2(ends[0], 40)));
	AT_ONCE(select(41, only(&set, 40), NULL, NULL, NULL));
	time = (struct timeval){0, 200000000};
	AFTER(say_hello, select(ends[0] + 1, only(&set, ends[0]), NULL, NULL, &time));
	SHOW(FD_ISSET(ends[0], &set) && time.tv_sec > 100 && time.tv_sec < 200);
	consume();

	sigset_t mask = block_interrupts();

	AFTER(interrupt, pselect(ends[0] + 1, only(&set, ends[0]), NULL, NULL, NULL, &mask));
	SHOW(FD_ISSET(ends[0], &set));
}

CASE(waits_for_epoll)
{
	struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.u64 = 42}, got[2] = {0};
	int fd = epoll_create1(0);

	connect_ends(SOCK_STREAM);
	EXPECT(!epoll_ctl(fd, EPOLL_CTL_ADD, ends[0], &event));
	AT_ONCE(epoll_wait(ends[0], got, 2, -1));
	AFTER(say_hello, epoll_wait(fd, got, 2, -1));
	SHOW(got[0].data.u64);
	TIMES_OUT(epoll_wait(fd, got, 2, 10));
	say_hello();
	AT_ONCE(epoll_wait(fd, got, 2, -1));

	sigset_t mask = block_interrupts();

	AFTER(interrupt, epoll_pwait(fd, got, 2, -1, &mask));
}

CASE(sleeps)
{
	struct timespec time = {200, 0};

	TIMES_OUT(usleep(10000));
	TIMES_OUT(nanosleep(&short_time, NULL));
	TIMES_OUT(thrd_sleep(&short_time, NULL));
	TIMES_OUT(clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, in_ms(CLOCK_MONOTONIC, 10), NULL));
	AT_ONCE(clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, in_ms(CLOCK_MONOTONIC, 0), NULL));
	AT_ONCE(nanosleep(&bad_time, NULL));
	AT_ONCE(sleep(0));
	AT_ONCE(sched_yield());
	SHOW(clock_nanosleep(CLOCK_THREAD_CPUTIME_ID, 0, &short_time, NULL));
	AFTER(interrupt_with_restart, nanosleep(&time, &time));
	SHOW(time.tv_sec > 100 && time.tv_sec <= 200);
	AFTER(interrupt, sleep(200) > 100);
	AFTER(interrupt, pause());
}

static void *consume_and_end(void *result)
{
	consume();
	return result;
}

CASE(joins)
{
	void *result = NULL;

	connect_ends(SOCK_STREAM);

	pthread_t thread = start_thread(consume_and_end, ends);

	SHOW(pthread_join(pthread_self(), NULL));
	TIMES_OUT(pthread_timedjoin_np(thread, &result, in_ms(CLOCK_REALTIME, 10)));
	AFTER(say_hello, pthread_join(thread, &result));
	SHOW(result == ends);
}

static pid_t start_child(void)
{
	pid_t child = fork();

	if (!child) {
		consume();
		_exit(3);
	}
	EXPECT(child > 0);
	return child;
}

CASE(reaps)
{
	struct rusage usage = {0};
	siginfo_t info = {0};
	int status = 0;

	connect_ends(SOCK_STREAM);
	AT_ONCE(wait(&status));

	pid_t child = start_child();

	AT_ONCE(waitpid(child, &status, WNOHANG));
	AFTER(interrupt, waitpid(child, &status, 0));
	AFTER(say_hello, waitid(P_PID, child, &info, WEXITED | WNOWAIT));
	SHOW(info.si_status);
	AT_ONCE(waitpid(child, &status, 0) == child);
	child = start_child();
	status = 0;
	AFTER(say_hello, wait3(&status, 0, &usage) == child);
	SHOW(status + (usage.ru_maxrss > 0));
}

static void first(int sig)
{
	(void)sig;
}

static void second(int sig, siginfo_t *info, void *context)
{
	ends[0] = sig == info->si_signo && context;
}

CASE(shows_the_programs_own_handlers)
{
	struct sigaction old;

	SHOW(signal(SIGHUP, first) == SIG_DFL);
	SHOW(sigaction(SIGHUP, &(struct sigaction){.sa_sigaction = second, .sa_flags = SA_SIGINFO}, &old));
	SHOW(old.sa_handler == first);
	SHOW(raise(SIGHUP) + ends[0]);
	SHOW(sigaction(SIGHUP, NULL, &old) + (old.sa_sigaction == second));
	SHOW((void *)sysv_signal(SIGHUP, first) == (void *)second);
	SHOW(raise(SIGHUP) + (signal(SIGHUP, SIG_IGN) == SIG_DFL));
	SHOW(signal(SIGKILL, first) == SIG_ERR);
}
