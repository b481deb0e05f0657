/* SPDX-License-Identifier: MIT */
/* Function-local statics, pthread_once() and call_once(). */
#pragma once

#include <pthread.h>

/* This library's pthread_once(), whichever other comes before it. */
int own_pthread_once(pthread_once_t *flag, void (*fn)(void));

/* In a child of fork. */
void once_forget(void);
