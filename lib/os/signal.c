/* SPDX-License-Identifier: MIT */
/* A handler for SIGSEGV and SIGBUS that shares them with the program's own. */
#include "os/signal.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "os/process.h"
#include "util/error.h"

static os_fault_fn *callback;
static atomic_bool installed;
static struct sigaction earlier_segv, earlier_bus;

static bool was_write(const ucontext_t *context)
{
#ifdef __x86_64__
	return context->uc_mcontext.gregs[REG_ERR] & 2;
#else
	/* The syndrome register is one of the records that follow the general registers. */
	for (const struct _aarch64_ctx *record = (const void *)context->uc_mcontext.__reserved; record->magic;
	     record = (const void *)((const char *)record + record->size))
		if (record->magic == ESR_MAGIC)
			return ((const struct esr_context *)record)->esr & (1 << 6);
	return false;
#endif
}

/*
 * The signal is sent again and arrives as the handler returns, with the fault's address and registers. Letting the
 * access repeat would not do: by then another thread may have opened the page.
 */
static void take_default_action(int sig, siginfo_t *info)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, sig);
	pthread_sigmask(SIG_BLOCK, &set, NULL);
	signal(sig, SIG_DFL);
	if (syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), sig, info) && raise(sig))
		abort();
}

/* Does for the earlier handler what the kernel would have done. */
static void pass_on(int sig, siginfo_t *info, void *context)
{
	struct sigaction *earlier = sig == SIGSEGV ? &earlier_segv : &earlier_bus;
	struct sigaction action = *earlier;

	if (action.sa_handler == SIG_IGN && info->si_code <= 0)
		return;
	if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
		take_default_action(sig, info);
		return;
	}
	if (action.sa_flags & SA_RESETHAND)
		earlier->sa_handler = SIG_DFL;
	if (!(action.sa_flags & SA_NODEFER))
		sigaddset(&action.sa_mask, sig);
	pthread_sigmask(SIG_BLOCK, &action.sa_mask, NULL);
	if (action.sa_flags & SA_SIGINFO)
		action.sa_sigaction(sig, info, context);
	else
		action.sa_handler(sig);
}

static void handle(int sig, siginfo_t *info, void *context)
{
	int saved = errno;

	/* TSan, or a handler that chains to this one, may have blocked signals, and a jump would leave them so. */
	pthread_sigmask(SIG_SETMASK, &((ucontext_t *)context)->uc_sigmask, NULL);
	/* A signal that was sent, not caused, has no address. */
	if (info->si_code > 0 && callback(info->si_addr, was_write(context)))
		take_default_action(sig, info);
	else
		pass_on(sig, info, context);
	errno = saved;
}

static int install(os_fault_fn *on_fault)
{
	/* SA_NODEFER leaves the mask alone, so a guarded call need not save it with a system call. */
	struct sigaction action = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};

	callback = on_fault;
	if (sigaction(SIGSEGV, NULL, &earlier_segv) || sigaction(SIGBUS, NULL, &earlier_bus) ||
	    sigaction(SIGSEGV, &action, NULL))
		return fail(errno, "sigaction failed");
	if (sigaction(SIGBUS, &action, NULL)) {
		int err = fail(errno, "sigaction failed");

		sigaction(SIGSEGV, &earlier_segv, NULL);
		return err;
	}
	store_release(&installed, true);
	return 0;
}

int os_catch_faults(os_fault_fn *on_fault)
{
	if (likely(load_acquire(&installed)))
		return 0;
	os_fork_block();

	int err = load_relaxed(&installed) ? 0 : install(on_fault);

	os_fork_allow();
	return err;
}
