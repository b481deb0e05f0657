/* SPDX-License-Identifier: MIT */
/* The threads that use the library, and their way through the gate. */
#pragma once

#include "tenant/self.h"

MUST_USE int threads_watch_exits(void (*at_exit)(void *unused));

/* In a child. */
void threads_forget(void);

/* Counts the calling thread as a user of the library until it exits. */
MUST_USE int thread_register(void);

/* For at_exit: one asks for another round of destructors, and the other ends the registration. */
bool thread_call_again_at_exit(void);
void thread_unregister(void);

/* Without a user, the library's own threads must end, or they could be all that keeps the process alive. */
bool threads_have_user(void);

/* Passes the tenant's gate and gets the rights to its key, unless the thread already has. */
MUST_USE int thread_admit(struct xpfo_tenant *tenant, uint64_t timeout_ns, bool expected);

/* The same for a new thread, as gate_enter_beside() does it. */
MUST_USE int thread_admit_beside(struct xpfo_tenant *tenant);

/* Undoes that, unless the thread is still inside or holds a kmap. */
void thread_depart(void);

/* Leaves the thread with rights to the key of the tenant that admitted it, and to no other tenant's. */
void thread_reset_rights(void);
