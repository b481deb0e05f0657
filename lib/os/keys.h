/* SPDX-License-Identifier: MIT */
/* Protection keys. Only the keys that the library holds are ever changed. */
#pragma once

#include "util/base.h"

#define OS_KEYS_MAX 16
#define OS_NO_KEY (-1)

/* Whether the CPU and the kernel have keys at all. */
bool os_keys_present(void);

/* Takes up to most keys, denied to the calling thread, and returns how many. */
unsigned os_keys_acquire(int *keys, unsigned most);

/* Whether that thread still had rights to one of them, from an earlier use. */
bool os_keys_were_open(void);

bool os_keys_held(void);

/* No page may carry them any more. */
void os_keys_release(void);

/* These change the calling thread's rights, with no system call. */
void os_key_allow(int key);
void os_key_deny(int key);
void os_keys_deny_all(void);

/* In a signal handler: the interrupted code goes on with the library's keys denied. Returns whether any was open. */
bool os_keys_deny_on_return(void *context);

/* The same with one key allowed. Returns whether it was denied. */
bool os_key_allow_on_return(void *context, int key);

/* A thread's rights for every key, whoever holds it. A jump out of a signal handler loses them. */
struct os_rights {
	uint64_t bits;
};

void os_rights_save(struct os_rights *rights);
void os_rights_restore(const struct os_rights *rights);
