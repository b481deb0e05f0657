/* SPDX-License-Identifier: MIT */
/* The rights of the process's other threads. Only a thread itself can change them, so each is sent a signal. */
#include "os/siblings.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/single_threaded.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/fd.h"
#include "os/keys.h"
#include "os/thread.h"
#include "util/error.h"

#define TASKS "/proc/self/task"

/* The signal with which the C library spreads a change of user. It lets no thread block it or wait for it. */
#define SIGNAL 33

#define ANSWER_NS (10 * NS_PER_SEC)

/* The kernel's PF_IO_WORKER and PF_USER_WORKER. */
#define WORKER_FLAGS 0x4010

enum kind {
	GONE,
	PROGRAM,
	WORKER,
};

/* The kernel's struct sigaction. The C library's call refuses this signal. */
struct action {
	void (*handle)(int, siginfo_t *, void *);
	unsigned long flags, restorer, mask;
};

/* One thread is asked at a time, while the first pool is made. */
static struct action libc_action;
static atomic_int answered_by;
static atomic_bool found_open;

static int fail_unlisted(void)
{
	return fail(
		EOPNOTSUPP,
		"protection keys cannot be closed in older threads without /proc: create the pool before any thread");
}

static int kind_of(pid_t thread, enum kind *kind)
{
	char path[64], text[256], *field;

	snprintf(path, sizeof(path), TASKS "/%d/stat", thread);
	*kind = GONE;
	if (!os_read_text(AT_FDCWD, path, text, sizeof(text)))
		return syscall(SYS_tgkill, getpid(), thread, 0) && errno == ESRCH ? 0 : fail_unlisted();
	/* The name, in parentheses, may hold anything. The state comes next, and the flags are six fields on. */
	if (!(field = strrchr(text, ')')) || strchr("ZX", field[2]))
		return 0;
	for (unsigned i = 0; field && i < 7; i++)
		field = strchr(field + 1, ' ');
	*kind = field && strtoul(field, NULL, 10) & WORKER_FLAGS ? WORKER : PROGRAM;
	return 0;
}

/* Stops at the first result of visit that is not 0. */
static int for_each_sibling(int (*visit)(pid_t thread))
{
	_Alignas(struct dirent64) char entries[1024];
	struct os_fd folder = {0};
	bool saw_self = false;
	ssize_t len;
	int result = 0;

	if (os_fd_open_path(&folder, AT_FDCWD, TASKS))
		return fail_unlisted();
	while (!result && (len = getdents64(os_fd_use(&folder), entries, sizeof(entries))) > 0) {
		for (char *at = entries; !result && at < entries + len; at += ((struct dirent64 *)at)->d_reclen) {
			pid_t thread = (pid_t)strtol(at + offsetof(struct dirent64, d_name), NULL, 10);

			saw_self |= thread == gettid();
			if (thread && thread != gettid())
				result = visit(thread);
		}
	}
	os_fd_close(&folder);
	/* The /proc of another namespace lists numbers that mean nothing here. */
	return result || (saw_self && !len) ? result : fail_unlisted();
}

static void answer(int sig, siginfo_t *info, void *context)
{
	if (info->si_code != SI_QUEUE || info->si_value.sival_ptr != &libc_action) {
		libc_action.handle(sig, info, context);
		return;
	}
	if (os_keys_deny_on_return(context))
		found_open = true;
	answered_by = gettid();
}

static int ask(pid_t thread)
{
	siginfo_t info = {.si_signo = SIGNAL, .si_code = SI_QUEUE};
	uint64_t deadline = os_deadline(ANSWER_NS), delay = 0;
	enum kind kind;
	int err = kind_of(thread, &kind);

	if (err || kind != PROGRAM)
		return err;
	info.si_value.sival_ptr = &libc_action;
	answered_by = 0;
	if (syscall(SYS_rt_tgsigqueueinfo, getpid(), thread, SIGNAL, &info) && errno != ESRCH)
		return fail(EOPNOTSUPP,
		            "protection keys cannot be closed in an older thread, as no signal can be sent to it");
	while (answered_by != thread && !(err = kind_of(thread, &kind)) && kind == PROGRAM)
		if (!os_poll_again(&delay, deadline))
			return fail(EOPNOTSUPP,
			            "protection keys cannot be closed in an older thread that takes no signal");
	return err;
}

static bool set_action(const struct action *action, struct action *before)
{
	return !syscall(SYS_rt_sigaction, SIGNAL, action, before, sizeof(action->mask));
}

/* Sets *any_open if some thread had a key open. */
static int ask_all(bool *any_open)
{
	/* The C library installs its handler with its first thread, and ours takes the same way back. */
	bool has_handler = set_action(NULL, &libc_action) && libc_action.flags & SA_SIGINFO;
	struct action ours = libc_action;
	int err;

	ours.handle = answer;
	if (!has_handler || !set_action(&ours, NULL))
		return fail(EOPNOTSUPP, "protection keys cannot be closed in older threads: rt_sigaction failed");
	/* A thread that had a key open may have passed it to a new thread meanwhile. */
	do {
		found_open = false;
		err = for_each_sibling(ask);
		*any_open |= found_open;
	} while (!err && found_open);
	/* Ours passes the C library's signals on, so it does no harm if it has to stay. */
	for (unsigned tries = 0; tries < OS_TRIES && !set_action(&libc_action, NULL); tries++)
		;
	return err;
}

static int is_worker(pid_t thread)
{
	enum kind kind;
	int err = kind_of(thread, &kind);

	return err ? err : kind == WORKER;
}

static void look_for_workers(void *found)
{
	*(int *)found = for_each_sibling(is_worker);
}

bool os_has_kernel_workers(size_t *threads)
{
	const char *why = last_error;
	struct stat folder;

	/* The folder has a link for each thread. */
	if (stat(TASKS, &folder) || folder.st_nlink == *threads)
		return false;

	int found;

	os_fds_apart(look_for_workers, &found);
	if (found >= 0)
		*threads = folder.st_nlink;
	last_error = why;
	return found > 0;
}

int os_siblings_deny_keys(void)
{
	/* It is remembered, as an attempt that is refused has closed the keys in every thread but the workers. */
	static bool any_open;
	size_t threads = 0;

	any_open |= os_keys_were_open();

	/* The C library does not know of the kernel's workers. */
	int err = __libc_single_threaded ? 0 : ask_all(&any_open);

	/* A worker takes no signal, and has the rights of the thread that it came from. */
	if (!err && any_open && os_has_kernel_workers(&threads))
		return fail(EOPNOTSUPP, "a protection key that was used before may be open in a worker of io_uring: "
		                        "create the pool before any ring");
	return err;
}
