/* SPDX-License-Identifier: MIT */
/* Entering and leaving. */
#pragma once

/* A thread that is exiting stays inside for its destructors, but not if one of them wants to enter or destroy a tenant.
 */
void thread_leave_if_exiting(void);

/* The destructor of a registered thread. */
void thread_at_exit(void *unused);
