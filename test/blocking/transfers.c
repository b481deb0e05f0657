/* SPDX-License-Identifier: MIT */
/* Reads, writes and connections. */
#include "cases.h"

#include <netinet/in.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <termios.h>

#define LARGE ((size_t)3 << 20)

ssize_t __read_chk(int fd, void *buf, size_t len, size_t room);
ssize_t __recv_chk(int fd, void *buf, size_t len, size_t room, int flags);
ssize_t __recvfrom_chk(int fd, void *buf, size_t len, size_t room, int flags, void *from, socklen_t *from_len);

static struct sockaddr_storage address;
static socklen_t address_len;

static void hang_up(void)
{
	EXPECT(!close(ends[1]));
}

static void say_hello_twice(void)
{
	say_hello();
	await_sleep();
	say_hello();
}

static void restart_then_say_hello(void)
{
	interrupt_with_restart();
	await_sleep();
	say_hello();
}

static void set_option(int fd, int option, const void *value, socklen_t len)
{
	EXPECT(!setsockopt(fd, SOL_SOCKET, option, value, len));
}

static void set_timeout(int fd, int option, long ms)
{
	set_option(fd, option, &(struct timeval){ms / 1000, ms % 1000 * 1000}, sizeof(struct timeval));
}

static int listen_on(int family, int backlog)
{
	struct sockaddr_in any = {.sin_family = family, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	int fd = socket(family, SOCK_STREAM, 0);

	/* The kernel picks the port, or the name. */
	address_len = sizeof(address);
	EXPECT(!bind(fd, (void *)&any, family == AF_UNIX ? sizeof(sa_family_t) : sizeof(any)) && !listen(fd, backlog));
	EXPECT(!getsockname(fd, (void *)&address, &address_len));
	return fd;
}

static void dial(void)
{
	ends[1] = socket(address.ss_family, SOCK_STREAM, 0);
	EXPECT(!connect(ends[1], (void *)&address, address_len));
}

static void connect_by_tcp(void)
{
	int listener = listen_on(AF_INET, 1);

	dial();
	EXPECT((ends[0] = accept(listener, NULL, NULL)) >= 0 && !close(listener));
	set_option(ends[0], SO_SNDBUF, &(int){65536}, sizeof(int));
}

/* The other end is opened again by name, which makes a FIFO that RWF_NOWAIT does not work on. */
static int reopen(int fd, int mode)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);

	int again = open(path, mode);

	EXPECT(again >= 0 && !close(fd));
	return again;
}

static void read_any_stream(void)
{
	char local[16] = "", *heap = private_memory(16);
	struct iovec both[] = {{local, 2}, {heap, 8}};

	say_hello();
	AT_ONCE(read(ends[0], local, sizeof(local)));
	AT_ONCE(read(ends[0], local, 0));
	AT_ONCE(readv(ends[0], both, 0));
	AFTER(say_hello, read(ends[0], heap, 16));
	SHOW(strcmp(heap, "hello"));
	AFTER(say_hello, __read_chk(ends[0], local, 8, sizeof(local)));
	AFTER(say_hello, readv(ends[0], both, 2));
	SHOW(strcmp(heap, "llolo"));
	AFTER(interrupt, read(ends[0], heap, 16));
	AFTER(restart_then_say_hello, read(ends[0], heap, 16));
	EXPECT(!fcntl(ends[0], F_SETFL, O_NONBLOCK));
	AT_ONCE(read(ends[0], heap, 16));
	EXPECT(!fcntl(ends[0], F_SETFL, 0));
	AFTER(hang_up, read(ends[0], heap, 16));
}

CASE(reads_a_socket)
{
	connect_ends(SOCK_STREAM);
	read_any_stream();
	connect_by_tcp();
	read_any_stream();
}

CASE(reads_a_pipe)
{
	EXPECT(!pipe(ends));
	AT_ONCE(read(ends[1], &(char){0}, 1));
	read_any_stream();
	EXPECT(!pipe(ends));
	ends[0] = reopen(ends[0], O_RDONLY);
	ends[1] = reopen(ends[1], O_WRONLY);
	AT_ONCE(read(ends[1], &(char){0}, 1));
	read_any_stream();
}

static void count_up(void)
{
	EXPECT(!eventfd_write(ends[0], 7));
}

static void type_a_line(void)
{
	EXPECT(write(ends[1], "line\n", 5) == 5);
}

CASE(reads_other_files)
{
	char *heap = private_memory(LARGE);
	int file = memfd_create("file", 0);
	struct termios line;
	eventfd_t count = 0;

	AT_ONCE(read(-1, heap, 1));
	AT_ONCE(write(file, heap, LARGE));
	EXPECT(lseek(file, 5, SEEK_SET) == 5);
	AT_ONCE(read(file, heap, LARGE));
	AT_ONCE(recv(file, heap, 1, 0));
	AT_ONCE(read(open("/dev/zero", O_RDONLY), heap, LARGE));
	AT_ONCE(write(open("/dev/null", O_WRONLY), heap, LARGE));
	ends[0] = eventfd(0, 0);
	AT_ONCE(read(ends[0], heap, 1));
	AFTER(count_up, eventfd_read(ends[0], &count));
	SHOW(count);
	EXPECT((ends[1] = posix_openpt(O_RDWR | O_NOCTTY)) >= 0 && !unlockpt(ends[1]));
	ends[0] = open(ptsname(ends[1]), O_RDWR | O_NOCTTY);
	AFTER(type_a_line, read(ends[0], heap, 16));
	EXPECT(!tcgetattr(ends[0], &line));
	cfmakeraw(&line);
	line.c_cc[VMIN] = 0;
	EXPECT(!tcsetattr(ends[0], TCSANOW, &line));
	AT_ONCE(read(ends[0], heap, 16));
}

static void gather(void)
{
	char *heap = private_memory(16);
	struct msghdr two = {.msg_iov = (struct iovec[]){{heap, 3}, {NULL, 0}, {heap + 3, 7}}, .msg_iovlen = 3};

	AT_ONCE(recv(ends[0], heap, 16, MSG_DONTWAIT));
	AFTER(say_hello, __recv_chk(ends[0], heap, 16, 16, MSG_PEEK));
	AT_ONCE(recv(ends[0], (void *)1, 5, 0));
	AFTER(say_hello, recvmsg(ends[0], &two, MSG_WAITALL));
	SHOW(strcmp(heap, "hellohello"));
	AFTER(say_hello_twice, recv(ends[0], heap, 10, MSG_WAITALL));
	say_hello();
	AFTER(interrupt_with_restart, recv(ends[0], heap, 10, MSG_WAITALL));
	set_timeout(ends[0], SO_RCVTIMEO, 20);
	TIMES_OUT(read(ends[0], heap, 16));
	say_hello();
	TIMES_OUT(recv(ends[0], heap, 10, MSG_WAITALL));
	set_timeout(ends[0], SO_RCVTIMEO, 100000);
	AFTER(interrupt_with_restart, read(ends[0], heap, 16));
	say_hello();
	AFTER(hang_up, recv(ends[0], heap, 10, MSG_WAITALL));
}

CASE(gathers_and_times_out)
{
	connect_ends(SOCK_STREAM);
	gather();
	connect_by_tcp();
	gather();
}

static void reset(void)
{
	set_option(ends[1], SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
	hang_up();
}

CASE(follows_tcp)
{
	char local[16];

	connect_by_tcp();
	set_option(ends[0], SO_RCVLOWAT, &(int){8}, sizeof(int));
	AFTER(say_hello_twice, read(ends[0], local, sizeof(local)));
	set_option(ends[0], SO_RCVLOWAT, &(int){1}, sizeof(int));
	say_hello();
	AFTER(say_hello, recv(ends[0], local, 10, MSG_PEEK | MSG_WAITALL));
	AFTER(reset, recv(ends[0], local, 16, MSG_WAITALL));
	AT_ONCE(read(ends[0], local, 16));
}

static void send_descriptor(void)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = "";
	struct msghdr message = {.msg_iov = &(struct iovec){"fd", 2},
	                         .msg_iovlen = 1,
	                         .msg_control = control,
	                         .msg_controllen = sizeof(control)};

	*(struct cmsghdr *)control = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
	memcpy(CMSG_DATA((struct cmsghdr *)control), &ends[1], sizeof(int));
	EXPECT(sendmsg(ends[1], &message, 0) == 2);
}

CASE(keeps_messages_whole)
{
	_Alignas(struct cmsghdr) char control[64];
	char local[16];
	struct sockaddr_un from;
	socklen_t from_len = sizeof(from);
	struct msghdr one = {.msg_iov = &(struct iovec){local, sizeof(local)}, .msg_iovlen = 1};
	struct mmsghdr many[] = {{one, 0}, {one, 0}};

	connect_ends(SOCK_DGRAM);
	EXPECT(!bind(ends[1], (void *)&(struct sockaddr_un){AF_UNIX, ""}, sizeof(sa_family_t)));
	AFTER(say_hello, recvfrom(ends[0], local, 16, MSG_WAITALL, (void *)&from, &from_len));
	SHOW(from_len);
	AFTER(say_hello, __recvfrom_chk(ends[0], local, 2, 2, MSG_TRUNC, NULL, NULL));
	AFTER(say_hello_twice, recvmmsg(ends[0], many, 2, 0, NULL));
	AFTER(say_hello, recvmmsg(ends[0], many, 2, MSG_WAITFORONE, NULL));
	SHOW(many[0].msg_len);
	AT_ONCE(sendmmsg(ends[0], many, 2, 0));
	SHOW(many[1].msg_len);
	connect_ends(SOCK_STREAM);
	one.msg_control = control;
	one.msg_controllen = sizeof(control);
	say_hello();
	AFTER(send_descriptor, recvmsg(ends[0], &one, MSG_WAITALL));
	SHOW(one.msg_controllen);
}

static char byte_at(size_t at)
{
	return (char)(at % 251);
}

static void drain(void)
{
	static char got[LARGE];

	for (size_t done = 0; done < LARGE;) {
		ssize_t more = read(ends[1], got + done, LARGE - done);

		EXPECT(more > 0);
		done += more;
	}
	for (size_t at = 0; at < LARGE; at += 7)
		EXPECT(got[at] == byte_at(at));
}

static bool is_partial(ssize_t count)
{
	return count > 0 && (size_t)count < LARGE;
}

static void write_any_stream(bool is_socket)
{
	char *data = private_memory(LARGE);
	struct iovec parts[] = {{data, 100001}, {NULL, 0}, {data + 100001, LARGE - 100001}};

	for (size_t at = 0; at < LARGE; at += 7)
		data[at] = byte_at(at);
	AFTER(drain, write(ends[0], data, LARGE));
	AFTER(drain, writev(ends[0], parts, 3));
	if (is_socket) {
		AFTER(drain, send(ends[0], data, LARGE, 0));
		AFTER(drain, sendto(ends[0], data, LARGE, 0, NULL, 0));
	}
	AT_ONCE(write(ends[0], data, 5));
	AFTER(interrupt_with_restart, is_partial(write(ends[0], data, LARGE)));
}

/* What fits is all that the file takes, so the next write waits. */
static void write_when_full(void)
{
	char *data = private_memory(LARGE);

	EXPECT(!fcntl(ends[0], F_SETFL, O_NONBLOCK));
	while (write(ends[0], data, 1) > 0)
		;
	AT_ONCE(write(ends[0], data, LARGE));
	EXPECT(!fcntl(ends[0], F_SETFL, 0));
	AFTER(interrupt, write(ends[0], data, LARGE));
	AFTER(hang_up, write(ends[0], data, LARGE) < 0 && (errno == EPIPE || errno == ECONNRESET) && (errno = EDOM));
}

CASE(writes_to_a_socket)
{
	char *data = private_memory(LARGE);

	connect_ends(SOCK_STREAM);
	write_any_stream(true);
	write_when_full();
	connect_ends(SOCK_STREAM);
	set_timeout(ends[0], SO_SNDTIMEO, 20);
	TIMES_OUT(is_partial(write(ends[0], data, LARGE)));
	TIMES_OUT(write(ends[0], data, LARGE));
	connect_by_tcp();
	set_option(ends[1], SO_RCVBUF, &(int){131072}, sizeof(int));
	write_any_stream(true);
	connect_ends(SOCK_STREAM);
	AFTER(hang_up, is_partial(write(ends[0], data, LARGE)));
}

CASE(writes_to_a_pipe)
{
	for (int by_name = 0; by_name < 2; by_name++) {
		int made[2];

		EXPECT(!pipe(made));
		ends[0] = by_name ? reopen(made[1], O_WRONLY) : made[1];
		ends[1] = made[0];
		write_any_stream(false);
		write_when_full();
	}
}

static int stranger[2];
static bool stranger_speaks;

/* The case's thread cannot come back before its descriptor is another connection's. */
static void replace_connection(void *unused)
{
	(void)unused;
	EXPECT(!shutdown(ends[0], SHUT_RDWR) && dup2(stranger[0], ends[0]) == ends[0]);
}

static void replace_from_bob(void)
{
	EXPECT(!socketpair(AF_UNIX, SOCK_STREAM, 0, stranger));
	EXPECT(!stranger_speaks || write(stranger[1], "secret", 6) == 6);
	if (diverted)
		EXPECT(!xpfo_call(bob, replace_connection, NULL, NULL));
	else
		replace_connection(NULL);
}

/* The wait itself is not told, as it has begun on the old connection. */
static void replace_quietly(void)
{
	EXPECT(!socketpair(AF_UNIX, SOCK_STREAM, 0, stranger) && dup2(stranger[0], ends[0]) == ends[0]);
	hang_up();
}

CASE(keeps_to_its_connection_when_the_number_is_reused)
{
	char *data = private_memory(LARGE);

	connect_ends(SOCK_STREAM);
	AFTER(replace_from_bob, is_partial(write(ends[0], data, LARGE)));
	SHOW(recv(stranger[1], data, 1, MSG_DONTWAIT));
	stranger_speaks = true;
	connect_ends(SOCK_STREAM);
	AFTER(replace_from_bob, read(ends[0], data, 16));
	SHOW(recv(stranger[0], data, 16, MSG_DONTWAIT));
}

static void read_past_a_replacement(void *unused)
{
	(void)unused;
	when_asleep(replace_quietly);
	EXPECT(!read(ends[0], &(char){0}, 1));
	finish_acting();
}

LIBRARY_CASE(wakes_when_the_number_has_gone_to_a_quiet_connection)
{
	connect_ends(SOCK_STREAM);
	in_alice(read_past_a_replacement, NULL);
}

static void restart_then_dial(void)
{
	interrupt_with_restart();
	await_sleep();
	dial();
}

CASE(accepts)
{
	int listener = listen_on(AF_INET, 8);
	struct sockaddr_in peer = {0};
	socklen_t len = 4;

	dial();
	AT_ONCE(accept(listener, NULL, NULL) >= 0);
	AFTER(dial, accept(listener, (void *)&peer, &len) >= 0);
	SHOW(len + peer.sin_family + peer.sin_addr.s_addr);
	AFTER(restart_then_dial, fcntl(accept4(listener, NULL, NULL, SOCK_CLOEXEC), F_GETFD));
	AFTER(interrupt, accept(listener, NULL, NULL));
	set_timeout(listener, SO_RCVTIMEO, 20);
	TIMES_OUT(accept(listener, NULL, NULL));
	EXPECT(!fcntl(listener, F_SETFL, O_NONBLOCK));
	AT_ONCE(accept(listener, NULL, NULL));
}

static void take_a_call(void)
{
	EXPECT(accept(ends[0], NULL, NULL) >= 0);
}

CASE(connects)
{
	struct sockaddr_storage *to = private_memory(sizeof(*to));
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);

	/* A backlog of 0 has room for one. */
	ends[0] = listen_on(AF_UNIX, 0);
	*to = address;
	AT_ONCE(connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)to, address_len));
	AFTER(interrupt, connect(fd, (void *)to, address_len));
	AFTER(take_a_call, connect(fd, (void *)to, address_len));
	SHOW(fcntl(fd, F_GETFL) & O_NONBLOCK);
	ends[0] = listen_on(AF_INET, 0);
	*to = address;
	fd = socket(AF_INET, SOCK_STREAM, 0);
	SHOW(connect(fd, (void *)to, address_len));
	AT_ONCE(connect(fd, (void *)to, address_len));
	EXPECT(poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, -1) == 1);
	fd = socket(AF_INET, SOCK_STREAM, 0);
	set_timeout(fd, SO_SNDTIMEO, 20);
	TIMES_OUT(connect(fd, (void *)to, address_len));
	/* The port stays this test's, and now refuses. */
	EXPECT(!close(fd) && accept(ends[0], NULL, NULL) >= 0 && !shutdown(ends[0], SHUT_RD));
	SHOW(connect(socket(AF_INET, SOCK_STREAM, 0), (void *)to, address_len));
}
