/* SPDX-License-Identifier: MIT */
/* Calling a function on another stack, in a way that debuggers, sanitizers and Valgrind can follow. */
#pragma once

#include "util/base.h"

void os_switch_init(void);

/* Zeroes each register that a call may change. */
void os_clear_registers(void);

/* One stay on a stack other than the thread's own. */
struct os_stay {
	char *floor, *top;
	void *home_sp, *away_sp; /* where each stack was left */

	/* For the tools. */
	const void *home_floor;
	size_t home_size;
	void *home_frames, *away_frames;
	void *home_fiber, *away_fiber;
	unsigned id;
};

/* floor and top are set. One os_stay_end() follows, on the thread's own stack. */
void os_stay_begin(struct os_stay *stay);
void os_stay_end(struct os_stay *stay);

/* Runs fn on that stack. Of the registers, nothing passes either way but arg. */
void os_stay_run(struct os_stay *stay, void (*fn)(void *arg), void *arg);

/* From within os_stay_run(): the same for the thread's own stack. */
void os_stay_visit_home(struct os_stay *stay, void (*fn)(void *arg), void *arg);

/* From a signal handler: runs fn, which jumps, on the stack that was interrupted at sp. Under a tool it just returns.
 */
void os_go_below(char *sp, void (*fn)(void *arg), void *arg);

/* These come before and after a jump out of os_stay_run(). */
void os_stay_will_jump(const struct os_stay *stay);
void os_stay_has_jumped(struct os_stay *stay);

/* A cancellation is about to unwind out of os_stay_visit_home(). */
void os_stay_will_unwind(struct os_stay *stay);
