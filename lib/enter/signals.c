/* SPDX-License-Identifier: MIT */
/*
 * What each signal means for the guarded call that it interrupts.
 *
 * A time limit or an overflow can strike anywhere, also where libc or libxpfo holds a lock. Such code runs on, and the
 * return by which it would leave for the tenant's own code ends the call instead.
 */
#include "enter/signals.h"

#include <unistd.h>

#include "enter/fault.h"
#include "enter/limit.h"
#include "enter/locals.h"
#include "enter/private.h"
#include "enter/thread.h"
#include "os/callers.h"
#include "os/process.h"
#include "os/timer.h"
#include "os/tools.h"
#include "os/unwind.h"
#include "pages/stack.h"

/* On a stack whose bounds are not known, a fault this close to the stack pointer is taken for an overflow. */
#define NEAR_SP (64 * KIB)

#define SIGNAL_FRAME (12 * KIB)

static bool is_near(const char *sp, const char *addr)
{
	return offset_from(sp - NEAR_SP, addr) < 2 * NEAR_SP;
}

static struct os_frames frames_under(struct guard *guard, const struct os_signal *signal)
{
	/* A handler starts without the key to the stack that is to be read. */
	thread_reset_rights();
	guard->holds++;

	struct os_frames frames = os_unwind(signal->context, guard->base);

	guard->holds--;
	return frames;
}

static void note_timeout(struct guard *guard)
{
	fault_note(guard, XPFO_FAULT_TIMEOUT, "timeout", NO_ADDRESS, "the call has used up cpu_ns");
}

/* How far up from sp it is safe to read. */
static const char *end_of_stack(const char *sp)
{
	return private_holds(self.lease, sp) ? self.lease->stay.top : (char *)round_up((uintptr_t)sp + 1, PAGE_BYTES);
}

static enum os_verdict on_timer(struct guard *guard, const struct os_signal *signal)
{
	if (!limit_tick() || !guard || !(guard->signals & OS_TIMER))
		return OS_RESUME;
	guard->overdue = true;
	/* A handler starts without the key to the stack that is to be read. */
	thread_reset_rights();
	if (guard->holds || os_may_be_unwinding(signal->context, signal->sp, end_of_stack(signal->sp), &guard->doubts))
		return OS_RESUME;

	struct os_frames frames = frames_under(guard, signal);

	/* With no return to divert, the next tick tries again. */
	if (frames.in_runtime && !frames.exit)
		return OS_RESUME;
	note_timeout(guard);
	if (!frames.exit)
		guard_abandon();
	os_divert(frames);
	return OS_RESUME;
}

static enum os_verdict on_overflow(struct guard *guard, struct lease *lease, const struct os_signal *signal)
{
	static const char cause[] = "the stack has overflowed (stack_bytes)";
	const char *action = signal->write ? "write" : "read", *addr = signal->info->si_addr;

	if (!guard) {
		fault_report(action, addr, cause);
		return OS_DIE;
	}
	fault_note(guard, XPFO_FAULT_STACK, action, addr, cause);

	struct os_frames frames = frames_under(guard, signal);

	/* Valgrind does not keep all registers up to date at a fault, so nothing can be resumed there. */
	if (!frames.exit || tools.valgrind || offset_from(addr, lease->stay.floor) > STACK_RESERVE ||
	    lease->stack->reserve_open || !stack_open_reserve(lease->tenant, lease->stack))
		guard_abandon();
	os_divert(frames);
	return OS_RESUME;
}

static const char *crash_cause(int sig)
{
	switch (sig) {
	case SIGSEGV:
		return "the address is not valid (SIGSEGV)";
	case SIGBUS:
		return "the address cannot be reached (SIGBUS)";
	case SIGFPE:
		return "an arithmetic error, such as a division by zero (SIGFPE)";
	case SIGABRT:
		return "abort() was called (SIGABRT)";
	default:
		return sig == SIGILL ? "a trap or an illegal instruction (SIGILL)" : "a trap (SIGTRAP)";
	}
}

static enum os_verdict on_crash(struct guard *guard, const struct os_signal *signal)
{
	int sig = signal->info->si_signo;
	const char *addr = signal->info->si_addr;

	/* malloc crashes when the host's heap is corrupt, and may hold its lock. No tenant can be served after that. */
	if (!guard || !(guard->signals & OS_CRASHES) || os_dying || frames_under(guard, signal).in_malloc)
		return OS_PASS_ON;
	if (sig != SIGSEGV && sig != SIGBUS)
		fault_note(guard, XPFO_FAULT_CRASH, "crash", NO_ADDRESS, crash_cause(sig));
	else if (!private_holds(self.lease, signal->sp) && is_near(signal->sp, addr))
		fault_note(guard, XPFO_FAULT_STACK, signal->write ? "write" : "read", addr, "the stack has overflowed");
	else
		fault_note(guard, XPFO_FAULT_CRASH, signal->write ? "write" : "read", addr, crash_cause(sig));
	guard_abandon();
}

static enum os_verdict on_fault(struct guard *guard, const struct os_signal *signal)
{
	struct lease *lease = thread_is_fresh() ? self.lease : NULL;
	const char *addr = signal->info->si_addr;

	/* One of the program's handlers has started on the tenant's stack, without its key. */
	if (private_holds(lease, addr) && lease->tenant->entry.key != OS_NO_KEY &&
	    os_key_allow_on_return(signal->context, lease->tenant->entry.key))
		return OS_RESUME;
	/* The frame of another signal did not fit. */
	if (lease && signal->info->si_code == SI_KERNEL && offset_from(lease->stay.floor, signal->sp) < SIGNAL_FRAME)
		return on_overflow(guard, lease, signal);
	if (lease && addr < lease->stay.floor &&
	    offset_from(addr, lease->stay.top) <= lease->stack->head + extent_preamble(lease->stack->extent))
		return on_overflow(guard, lease, signal);
	/* One huge frame may have stepped over the guard. */
	if (lease && signal->sp < lease->stay.floor && is_near(signal->sp, addr) &&
	    xpfo_owner(signal->sp) != lease->tenant)
		return on_overflow(guard, lease, signal);
	/* It has followed a pointer to a local of another thread of its tenant, which is forking or has stepped out. */
	if (signal->info->si_signo == SIGSEGV && signal->info->si_code == SEGV_ACCERR &&
	    addr != os_pc_of(signal->context) &&
	    ((xpfo_owner(addr) && private_await_copy()) || locals_open_after_fault(addr)))
		return OS_RESUME;
	return fault_in_pool(addr, signal->write) ? OS_DIE : on_crash(guard, signal);
}

static enum os_verdict on_signal(const struct os_signal *signal)
{
	const siginfo_t *info = signal->info;
	struct guard *guard = guard_current();

	if (info->si_signo == SIGSEGV || info->si_signo == SIGBUS)
		os_unwind_give_up();
	if (guard && !os_altstack_holds(signal->sp))
		guard->stopped_at = signal->sp;
	switch (info->si_signo) {
	case SIGXCPU:
		return os_tick_arrived(info) ? on_timer(guard, signal) : OS_PASS_ON;
	case SIGABRT:
		return info->si_code == SI_TKILL && info->si_pid == getpid() ? on_crash(guard, signal) : OS_PASS_ON;
	case SIGSEGV:
	case SIGBUS:
		/* A signal that was sent, not caused, has no address. */
		return info->si_code > 0 ? on_fault(guard, signal) : OS_PASS_ON;
	default:
		return info->si_code > 0 ? on_crash(guard, signal) : OS_PASS_ON;
	}
}

static void set_up(void)
{
	os_unwind_init(guard_abandon);
	os_callers_init();
}

void signals_find_runtime(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, set_up);
}

int signals_catch(unsigned groups)
{
	if (likely(os_catches(groups)))
		return 0;
	signals_find_runtime();
	return os_catch(groups, on_signal);
}

void xpfo_hold_begin(void)
{
	struct guard *guard = guard_current();

	if (guard)
		guard->holds++;
}

void xpfo_hold_end(void)
{
	struct guard *guard = guard_current();

	if (!guard || !guard->holds)
		return;
	guard->holds--;
	/* A call that is nearly always in a hold would never be found outside one. */
	if (!guard->holds && guard->overdue) {
		note_timeout(guard);
		guard_abandon();
	}
}
