/* SPDX-License-Identifier: MIT */
/* Each thread's stack for signal handlers during a call. */
#include "os/altstack.h"

#include <string.h>

#include "os/map.h"
#include "os/thread.h"
#include "os/tools.h"
#include "util/error.h"

/* The program's handlers and a call's clean-ups run here too. */
#define SIZE (256 * KIB)
#define GUARD (64 * KIB)

/* A signal frame and our own handler fit in this much, which is cheaper to clear than to fault in again. */
#define KEPT (16 * KIB)

/* Each signal frame has a word that is not zero this close to the top. */
#define TELLTALE_WORDS 16

static THREAD_LOCAL char *base;

static int create(void)
{
	char *all;
	int err = os_map_private(GUARD + SIZE, OS_NO_KEY, &all);

	if (err)
		return err;
	if ((err = os_protect(all, GUARD, OS_CLOSED, OS_NO_KEY)))
		os_unreserve(all, GUARD + SIZE);
	else
		base = all + GUARD;
	return err;
}

int os_altstack_arm(stack_t *theirs)
{
	int err = likely(base) ? 0 : create();

	if (err)
		return err;
	if (unlikely(sigaltstack(&(stack_t){.ss_sp = base, .ss_size = SIZE}, theirs))) {
		/* On another stack the kernel would think this one free, and write the next frame over the caller's. */
		if (!sigaltstack(NULL, theirs) && theirs->ss_flags & SS_ONSTACK)
			return fail(EPERM,
			            "a call from a handler on an alternate signal stack needs "
			            "XPFO_CALL_SHARED_STACK, and neither a time limit nor XPFO_CALL_CONTAIN_ALL");
		/* Otherwise a seccomp profile has refused, and an overflow will end the process. */
		theirs->ss_sp = NULL;
	}
	if (theirs->ss_sp == base || theirs->ss_flags & SS_DISABLE)
		theirs->ss_sp = NULL;
	return 0;
}

bool os_altstack_holds(const void *addr)
{
	return base && offset_from(base, addr) < SIZE;
}

__attribute__((no_sanitize("address", "thread"))) static bool was_used(void)
{
	const volatile uint64_t *top = (const uint64_t *)(base + SIZE) - TELLTALE_WORDS;
	uint64_t bits = 0;

	tools_defined((const void *)top, TELLTALE_WORDS * sizeof(*top));
	for (size_t i = 0; i < TELLTALE_WORDS; i++)
		bits |= top[i];
	return bits;
}

void os_altstack_wipe(void)
{
	if (!base || os_altstack_is_current() || likely(!was_used()))
		return;
	tools_unpoison(base, SIZE);
	tools_defined(base, SIZE);

	/* The kernel refuses if the program has locked its memory. */
	size_t dropped = round_down(SIZE - KEPT, PAGE_BYTES);

	dropped = madvise(base, dropped, MADV_DONTNEED) ? 0 : dropped;
	explicit_bzero(base + dropped, SIZE - dropped);
}

void os_altstack_disarm(const stack_t *theirs)
{
	/* If it cannot be put back, the program's handlers go on using this one. */
	for (unsigned tries = 0; unlikely(theirs->ss_sp) && tries < OS_TRIES && sigaltstack(theirs, NULL);)
		tries++;
	os_altstack_wipe();
}

void os_altstack_free(void)
{
	stack_t now;

	/* It is leaked sooner than unmapped while the kernel may still use it. */
	if (!base ||
	    (!sigaltstack(NULL, &now) && now.ss_sp == base && sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL)))
		return;
	os_unreserve(base - GUARD, GUARD + SIZE);
	base = NULL;
}
