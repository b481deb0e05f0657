/* SPDX-License-Identifier: MIT */
/* A handler for SIGSEGV and SIGBUS that shares them with the program's own. */
#include "os/signal.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "os/child.h"
#include "os/linux.h"
#include "util/error.h"

static os_fault_fn *callback;
static atomic_uint installed_in; /* the generation */
static struct sigaction earlier_segv, earlier_bus;

/* The kernel takes an SS_AUTODISARM stack away until the handler returns, which it does not if it jumps. */
static THREAD_LOCAL stack_t disarmed_stack;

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
	if (((ucontext_t *)context)->uc_stack.ss_flags & SS_AUTODISARM)
		disarmed_stack = ((ucontext_t *)context)->uc_stack;
	/* A signal that was sent, not caused, has no address. */
	bool fatal = info->si_code > 0 && callback(info->si_addr, was_write(context));

	disarmed_stack.ss_sp = NULL;
	if (fatal)
		take_default_action(sig, info);
	else
		pass_on(sig, info, context);
	errno = saved;
}

static int take_over(int sig, struct sigaction *earlier)
{
	struct sigaction action = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER}, now;

	if (sigaction(sig, NULL, &now))
		return fail(errno, "sigaction failed");
	/* A child may have reset its signals. Any handler that it has came after ours, and may be passing faults to it.
	 */
	if (now.sa_sigaction == handle || (installed_in && now.sa_handler != SIG_DFL && now.sa_handler != SIG_IGN))
		return 0;
	*earlier = now;
	return sigaction(sig, &action, NULL) ? fail(errno, "sigaction failed") : 0;
}

int os_catch_faults(os_fault_fn *on_fault)
{
	int err = 0;

	os_setup_lock();
	if (!os_catches_faults()) {
		callback = on_fault;
		if (!(err = take_over(SIGSEGV, &earlier_segv)) && !(err = take_over(SIGBUS, &earlier_bus)))
			store_release(&installed_in, os_generation());
	}
	os_setup_unlock();
	return err;
}

bool os_catches_faults(void)
{
	unsigned generation = load_acquire(&installed_in);

	return generation && generation == os_generation();
}

#ifdef __x86_64__
/* The calls in <fenv.h> would make every program link libm. */
static void save_float_modes(uint64_t modes[2])
{
	__asm__ volatile("stmxcsr %0; fnstcw %1" : "=m"(modes[0]), "=m"(modes[1]));
}

static void restore_float_modes(const uint64_t modes[2])
{
	__asm__ volatile("ldmxcsr %0; fldcw %1" : : "m"(modes[0]), "m"(modes[1]));
}
#else
static void save_float_modes(uint64_t modes[2])
{
	__asm__ volatile("mrs %0, fpcr; mrs %1, fpsr" : "=r"(modes[0]), "=r"(modes[1]));
}

static void restore_float_modes(const uint64_t modes[2])
{
	__asm__ volatile("msr fpcr, %0; msr fpsr, %1" : : "r"(modes[0]), "r"(modes[1]));
}
#endif

static void fill_fault_signals(sigset_t *set)
{
	sigemptyset(set);
	sigaddset(set, SIGSEGV);
	sigaddset(set, SIGBUS);
}

void os_guard_begin(struct os_thread_state *state)
{
	sigset_t faults;

	/* The kernel kills a thread that faults with the signal blocked. Only asking it tells whether that is so. */
	fill_fault_signals(&faults);
	pthread_sigmask(SIG_UNBLOCK, &faults, &state->mask);
	os_rights_save(&state->rights);
	save_float_modes(state->float_modes);
}

void os_guard_end(const struct os_thread_state *state)
{
	sigset_t blocked;

	/* Only these two, as the guarded code may have changed the rest on purpose. */
	fill_fault_signals(&blocked);
	sigandset(&blocked, &blocked, &state->mask);
	if (unlikely(!sigisemptyset(&blocked)))
		pthread_sigmask(SIG_BLOCK, &blocked, NULL);
}

void os_guard_recover(const struct os_thread_state *state)
{
	restore_float_modes(state->float_modes);
	os_rights_restore(&state->rights);
	/* If it cannot be armed again, later signals arrive on the ordinary stack. */
	if (disarmed_stack.ss_sp)
		sigaltstack(&disarmed_stack, NULL);
	disarmed_stack.ss_sp = NULL;
	pthread_sigmask(SIG_SETMASK, &state->mask, NULL);
}
