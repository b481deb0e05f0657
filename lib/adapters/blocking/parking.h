/* SPDX-License-Identifier: MIT */
/*
 * Waiting for an object in tenant memory, which the kernel cannot watch while it is closed.
 *
 * The waiter parks: it sleeps on a word in host memory, in the bay that the object's address picks. Each wrapper that
 * releases an object then wakes that bay. Nothing here takes a lock or allocates, as sem_post() is async-signal-safe.
 */
#pragma once

#include "adapters/blocking/wait.h"

#define BAY_BITS 10

/* How often a parked thread looks by itself at an object that can be released unseen, as by its owner's death. */
#define LOOK_AGAIN_NS (50 * (long)NS_PER_MS)

struct bay {
	/* A count of threads, and above it the address that they all wait for, if there is one. */
	_Atomic uint64_t parked;
	atomic_uint wakes;
};

extern HIDDEN struct bay bays[1 << BAY_BITS];

static inline struct bay *bay_of(const volatile void *object)
{
	return &bays[(uintptr_t)object * 0x9e3779b97f4a7c15 >> (64 - BAY_BITS)];
}

struct ticket {
	struct bay *bay;
	unsigned wakes;
};

/* Declares a ticket for the rest of the block. Take it, look at the object once more, and only then park. */
#define WITH_TICKET(name, object) __attribute__((cleanup(ticket_return))) struct ticket name = ticket_take(object)

struct ticket ticket_take(const volatile void *object);
void ticket_return(struct ticket *ticket);

/*
 * Abandons the call if another in its tenant has been, and so may never release the object. With the ticket taken, a
 * later fault ends the sleep. It may be NULL.
 */
void end_if_stranded(struct ticket *ticket);

/* Sleeps outside, unless a wake has come since the ticket was taken. Returns 0, perhaps early, ETIMEDOUT or EINTR. */
int park(const struct ticket *ticket, const struct deadline *deadline, bool cancellable);

int wake_bay(const volatile void *object, int count);

/* Follows the release of an object. Wakes at least count of the threads that wait for it, and returns how many. */
static inline int unpark(const volatile void *object, int count)
{
	/* Pairs with ticket_take(), and libc's release was an atomic update: either this sees the ticket, or the
	 * waiter's last look sees the release. */
	return unlikely(atomic_load(&bay_of(object)->parked)) ? wake_bay(object, count) : 0;
}
