/* SPDX-License-Identifier: MIT */
/* A handler for faults, crashes and time limits, that shares its signals with the program's own. */
#include "os/signal.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "os/child.h"
#include "os/linux.h"
#include "os/thread.h"
#include "util/error.h"

static os_signal_fn *callback;

/* The groups that are installed in this process lie below its generation. */
#define GROUP_BITS 3
static _Atomic uint64_t installed;

/* The signals of each choice of groups, once those are installed. */
static sigset_t sets[1 << GROUP_BITS];

static struct caught {
	int sig;
	enum os_signals group;
	bool ever; /* installed, here or in an ancestor */
	struct sigaction earlier;
} caught[] = {
	{.sig = SIGSEGV, .group = OS_FAULTS},  {.sig = SIGBUS, .group = OS_FAULTS},
	{.sig = SIGFPE, .group = OS_CRASHES},  {.sig = SIGILL, .group = OS_CRASHES},
	{.sig = SIGTRAP, .group = OS_CRASHES}, {.sig = SIGABRT, .group = OS_CRASHES},
	{.sig = SIGXCPU, .group = OS_TIMER},
};

#define FOR_CAUGHT(at, groups)                                                                                         \
	for (struct caught *at = caught; at < caught + ARRAY_LEN(caught); at++)                                        \
		if (at->group & (groups))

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
	struct caught *entry = caught;

	while (entry->sig != sig)
		entry++;

	struct sigaction *earlier = &entry->earlier, action = *earlier;

	if (action.sa_handler == SIG_IGN && (info->si_code <= 0 || sig == SIGXCPU))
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

static const char *stack_pointer(const ucontext_t *context)
{
#ifdef __x86_64__
	return (const char *)context->uc_mcontext.gregs[REG_RSP];
#else
	return (const char *)context->uc_mcontext.sp;
#endif
}

static void handle(int sig, siginfo_t *info, void *context)
{
	int saved = errno;

	/* TSan, or a handler that chains to this one, may have blocked signals, and a jump would leave them so. */
	pthread_sigmask(SIG_SETMASK, &((ucontext_t *)context)->uc_sigmask, NULL);
	if (((ucontext_t *)context)->uc_stack.ss_flags & SS_AUTODISARM)
		disarmed_stack = ((ucontext_t *)context)->uc_stack;

	enum os_verdict verdict =
		callback(&(struct os_signal){info, context, stack_pointer(context), was_write(context)});

	disarmed_stack.ss_sp = NULL;
	if (verdict == OS_DIE)
		take_default_action(sig, info);
	else if (verdict == OS_PASS_ON)
		pass_on(sig, info, context);
	errno = saved;
}

static int take_over(struct caught *entry)
{
	struct sigaction action = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER}, now;

	if (sigaction(entry->sig, NULL, &now))
		return fail(errno, "sigaction failed");
	/* A child may have reset its signals. Any handler that it has came after ours, and may be passing faults to it.
	 */
	if (now.sa_sigaction == handle || (entry->ever && now.sa_handler != SIG_DFL && now.sa_handler != SIG_IGN))
		return 0;
	entry->earlier = now;
	action.sa_flags |= entry->group == OS_TIMER ? SA_RESTART : 0;
	if (sigaction(entry->sig, &action, NULL))
		return fail(errno, "sigaction failed");
	entry->ever = true;
	return 0;
}

static unsigned installed_groups(void)
{
	uint64_t state = load_acquire(&installed);

	return state >> GROUP_BITS == os_generation() ? state & ((1 << GROUP_BITS) - 1) : 0;
}

int os_catch(unsigned groups, os_signal_fn *on_signal)
{
	int err = 0;

	os_setup_lock();
	for (unsigned choice = 0; !callback && choice < ARRAY_LEN(sets); choice++)
		FOR_CAUGHT (entry, choice)
			sigaddset(&sets[choice], entry->sig);
	if (!callback)
		callback = on_signal;
	FOR_CAUGHT (entry, groups & ~installed_groups())
		err = err ? err : take_over(entry);
	if (!err)
		store_release(&installed, (uint64_t)os_generation() << GROUP_BITS | installed_groups() | groups);
	os_setup_unlock();
	return err;
}

bool os_catches(unsigned groups)
{
	return !(groups & ~installed_groups());
}

void os_move_blocking_handlers(void)
{
	struct sigaction action;

	/* libc refuses the signals that it keeps for itself. */
	for (int sig = 1; sig < NSIG; sig++) {
		if (sigaction(sig, NULL, &action) || action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN ||
		    action.sa_flags & SA_ONSTACK || !sigismember(&action.sa_mask, SIGSEGV))
			continue;
		action.sa_flags |= SA_ONSTACK;
		for (unsigned tries = 0; tries < OS_TRIES && sigaction(sig, &action, NULL);)
			tries++;
	}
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

void os_guard_begin(struct os_thread_state *state, unsigned groups)
{
	state->groups = groups;
	os_rights_save(&state->rights);
	save_float_modes(state->float_modes);
	/* The kernel kills a thread that faults with the signal blocked. Only asking it tells whether that is so. */
	pthread_sigmask(SIG_UNBLOCK, &sets[groups], &state->mask);
}

void os_guard_end(const struct os_thread_state *state)
{
	/* Only these, as the guarded code may have changed the rest on purpose. They all lie in the first word. */
	unsigned long blocked = state->mask.__val[0] & sets[state->groups].__val[0];

	if (unlikely(blocked))
		pthread_sigmask(SIG_BLOCK, &(sigset_t){{blocked}}, NULL);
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
