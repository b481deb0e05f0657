/* SPDX-License-Identifier: MIT */
/* Telling a child process from its parent. */
#include "os/child.h"

#include "os/fd.h"
#include "os/map.h"
#include "util/error.h"

static struct os_mark no_mark;
_Atomic(struct os_mark *) os_mark = &no_mark;

/* A child inherits these. The second changes under the mark's lock. */
static void (*_Atomic forget_parent)(void);
static unsigned last_generation;

static bool cannot_watch_forks;

static void notice(bool forked)
{
	if (os_generation() || os_mark == &no_mark)
		return;

	int saved = errno;

	os_setup_lock();
	if (!os_generation()) {
		if (last_generation) {
			os_fds_forget(forked);
			forget_parent();
		}
		/* Pairs with os_generation(): a thread that sees the new number sees none of the parent's state. */
		store_release(&os_mark->generation, ++last_generation);
	}
	os_setup_unlock();
	errno = saved;
}

void os_notice_child(void)
{
	notice(false);
}

static void after_fork_in_child(void)
{
	os_fds_resume();
	notice(true);
}

/*
 * The handlers only close our descriptors early, and hold no lock that anyone waits long for. They are registered at
 * load because the first pool may be made inside one of the program's own, where registering can deadlock.
 */
__attribute__((constructor)) static void watch_forks(void)
{
	cannot_watch_forks = pthread_atfork(os_fds_pause, os_fds_resume, after_fork_in_child);
}

static int make_mark(void)
{
	struct os_mark *none = &no_mark,
		       *mark = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (mark == MAP_FAILED)
		return os_fail_address_space();

	int err = madvise(mark, PAGE_BYTES, MADV_WIPEONFORK) ? os_fail_mapping() : 0;

	if (err || !atomic_compare_exchange_strong(&os_mark, &none, mark))
		os_unreserve((char *)mark, PAGE_BYTES);
	return err;
}

int os_claim_process(void (*forget)(void))
{
	if (cannot_watch_forks)
		return fail_no_memory();
	forget_parent = forget;

	int err = os_mark == &no_mark ? make_mark() : 0;

	os_notice_child();
	return err;
}

void os_setup_lock(void)
{
	pthread_mutex_lock(&os_mark->lock);
}

void os_setup_unlock(void)
{
	pthread_mutex_unlock(&os_mark->lock);
}
