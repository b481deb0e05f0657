/* SPDX-License-Identifier: MIT */
/* Which signals have interrupted a thread. */
#include "adapters/blocking/handlers.h"

#include "adapters/blocking/libc.h"

/* The kernel passes three arguments to every handler, and one that takes fewer ignores the rest. */
typedef void handler_fn(int sig, siginfo_t *info, void *context);

union handler {
	sighandler_t plain;
	handler_fn *full;
};

static _Atomic(handler_fn *) handlers[NSIG];
static THREAD_LOCAL atomic_uint handled, unrestartable;

struct signal_mark signals_mark(void)
{
	return (struct signal_mark){load_relaxed(&handled), load_relaxed(&unrestartable)};
}

bool interrupted_since(struct signal_mark mark, bool restarts)
{
	return restarts ? load_relaxed(&unrestartable) != mark.unrestartable : load_relaxed(&handled) != mark.handled;
}

static void note_and_handle(int sig, siginfo_t *info, void *context)
{
	struct sigaction action;
	int saved = errno;

	add_relaxed(&handled, 1);
	/* Only the kernel knows, as siginterrupt() changes the flag unseen. */
	if (LIBC(sigaction)(sig, NULL, &action) || !(action.sa_flags & SA_RESTART))
		add_relaxed(&unrestartable, 1);
	errno = saved;
	load_acquire (&handlers[sig])(sig, info, context);
}

/* A thread causes these by running, so they interrupt no wait. Their handlers are left as they are. */
static bool is_noted(int sig)
{
	return sig > 0 && sig < NSIG && sig != SIGSEGV && sig != SIGBUS && sig != SIGFPE && sig != SIGILL &&
	       sig != SIGTRAP && sig != SIGSYS && sig != SIGABRT && sig != SIGXCPU;
}

/* Replaces a function by note_and_handle(), which then calls it. Returns the one that it called before. */
static handler_fn *hide(int sig, union handler *handler)
{
	if (handler->plain == SIG_DFL || handler->plain == SIG_IGN || handler->plain == SIG_ERR ||
	    handler->full == note_and_handle)
		return load_acquire(&handlers[sig]);

	handler_fn *before = atomic_exchange(&handlers[sig], handler->full);

	handler->full = note_and_handle;
	return before;
}

WRAPPER int sigaction(int sig, const struct sigaction *action, struct sigaction *old)
{
	if (!is_noted(sig))
		return LIBC(sigaction)(sig, action, old);

	struct sigaction copy = action ? *action : (struct sigaction){.sa_handler = SIG_DFL};
	union handler handler = {.full = copy.sa_sigaction};
	handler_fn *before = hide(sig, &handler);

	copy.sa_sigaction = handler.full;
	if (LIBC(sigaction)(sig, action ? &copy : NULL, old))
		return -1;
	if (old && old->sa_sigaction == note_and_handle)
		old->sa_sigaction = before;
	return 0;
}

static sighandler_t install(sighandler_t (*real)(int, sighandler_t), int sig, sighandler_t function)
{
	if (!is_noted(sig))
		return real(sig, function);

	union handler handler = {function};
	handler_fn *before = hide(sig, &handler);
	union handler old = {real(sig, handler.plain)};

	if (old.full == note_and_handle)
		old.full = before;
	return old.plain;
}

WRAPPER sighandler_t signal(int sig, sighandler_t handler)
{
	return install(LIBC(signal), sig, handler);
}

WRAPPER sighandler_t sysv_signal(int sig, sighandler_t handler)
{
	return install(LIBC(sysv_signal), sig, handler);
}

/* In strict ISO C, signal() goes by this name. */
WRAPPER sighandler_t __sysv_signal(int sig, sighandler_t handler)
{
	return sysv_signal(sig, handler);
}
