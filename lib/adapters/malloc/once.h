/* SPDX-License-Identifier: MIT */
/* Function-local statics, pthread_once() and call_once(). */
#pragma once

/* In a child of fork. */
void once_forget(void);
