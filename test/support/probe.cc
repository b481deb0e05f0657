// SPDX-License-Identifier: MIT
// Loads, stores and system calls that survive a fault.
#include "probe.h"

#include "process.h"

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <linux/futex.h>
#include <mutex>
#include <ostream>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

namespace
{

// Where this thread's probe goes on after a fault. The handler returns there, because jumping out of it would leave
// the thread with a handler's protection keys.
thread_local uintptr_t resume_at;

std::mutex handlers_lock;
struct sigaction old_segv, old_bus;

void restore_handlers()
{
	sigaction(SIGSEGV, &old_segv, nullptr);
	sigaction(SIGBUS, &old_bus, nullptr);
}

void skip_probe(int, siginfo_t *, void *context)
{
	mcontext_t &registers = static_cast<ucontext_t *>(context)->uc_mcontext;
	if (!resume_at) {
		restore_handlers(); // another thread's real fault, which now repeats
		return;
	}
#ifdef __x86_64__
	registers.gregs[REG_RIP] = static_cast<greg_t>(resume_at);
#else
	registers.pc = resume_at;
#endif
}

// The handlers are in place only during a probe, so that tests see the program's and the library's own.
class CatchFaults
{
public:
	CatchFaults()
	{
		struct sigaction action = {};
		action.sa_sigaction = skip_probe;
		action.sa_flags = SA_SIGINFO | SA_ONSTACK; // a handler lacks the key to a tenant's stack
		sigaction(SIGSEGV, &action, &old_segv);
		sigaction(SIGBUS, &action, &old_bus);

		// A fault whose signal is blocked kills the process.
		sigset_t faults;
		sigemptyset(&faults);
		sigaddset(&faults, SIGSEGV);
		sigaddset(&faults, SIGBUS);
		pthread_sigmask(SIG_UNBLOCK, &faults, &old_mask);
	}
	~CatchFaults()
	{
		resume_at = 0;
		pthread_sigmask(SIG_SETMASK, &old_mask, nullptr);
		restore_handlers();
	}

private:
	std::lock_guard<std::mutex> guard{handlers_lock};
	sigset_t old_mask;
};

// A futex operation on the word around addr that wakes nobody. It needs no descriptor, so it works at any limit.
bool futex_reaches(const void *addr, int operation, int argument)
{
	uint32_t unused = 0;
	auto *word = reinterpret_cast<uint32_t *>(reinterpret_cast<uintptr_t>(addr) & ~uintptr_t{3});
	const bool writes = operation == FUTEX_WAKE_OP_PRIVATE;
	return syscall(SYS_futex, writes ? &unused : word, operation, 0, 0, writes ? word : &unused, argument) >= 0 ||
	       errno != EFAULT;
}

} // namespace

#ifdef __x86_64__
#define PROBE(access) "lea 1f(%%rip), %[scratch]; mov %[scratch], %[resume];" access "; 1:"
#define LOAD "movzbl (%[addr]), %k[result]"
#define STORE "lock orb $0, (%[addr]); xor %k[result], %k[result]"
#define RESUME "=m"
#else
#define PROBE(access) "adr %[scratch], 1f; str %[scratch], %[resume];" access "; 1:"
#define LOAD "ldrb %w[result], [%[addr]]"
#define STORE "2: ldxrb %w[scratch], [%[addr]]; stxrb w9, %w[scratch], [%[addr]]; cbnz w9, 2b; mov %w[result], 0"
#define RESUME "=Q"
#endif

std::optional<unsigned char> try_load(const void *addr)
{
	const CatchFaults catching;
	int result = -1;
	uintptr_t scratch;
	asm volatile(PROBE(LOAD)
	             : [result] "+&r"(result), [scratch] "=&r"(scratch), [resume] RESUME(resume_at)
	             : [addr] "r"(addr)
	             : "memory");
	return result < 0 ? std::nullopt : std::optional<unsigned char>(result);
}

bool can_store(void *addr)
{
	const CatchFaults catching;
	int result = -1;
	uintptr_t scratch;
	asm volatile(PROBE(STORE)
	             : [result] "+&r"(result), [scratch] "=&r"(scratch), [resume] RESUME(resume_at)
	             : [addr] "r"(addr)
	             : "memory", "cc", "r9");
	return result == 0;
}

bool kernel_can_read(const void *addr)
{
	return futex_reaches(addr, FUTEX_CMP_REQUEUE_PRIVATE, 0);
}

bool kernel_can_write(void *addr)
{
	return futex_reaches(addr, FUTEX_WAKE_OP_PRIVATE, FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0));
}

Access access_to(void *addr)
{
	// The kernel goes first: a load or store could repair a lazy scheme that a system call trips over.
	const bool reads = kernel_can_read(addr);
	const bool writes = kernel_can_write(addr);
	if (reads != try_load(addr).has_value() || writes != can_store(addr) || (writes && !reads))
		return Access::inconsistent;
	return writes ? Access::read_write : reads ? Access::read_only : Access::none;
}

Access access_to(void *addr, size_t len)
{
	auto *start = static_cast<char *>(addr);
	const Access last = access_to(start + len - 1);
	for (size_t offset = 0; offset < len; offset += page)
		if (access_to(start + offset) != last)
			return Access::inconsistent;
	return last;
}

std::ostream &operator<<(std::ostream &out, Access access)
{
	static const char *const names[] = {"none", "read_only", "read_write", "inconsistent"};
	return out << names[static_cast<int>(access)];
}
