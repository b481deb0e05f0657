/* SPDX-License-Identifier: MIT */
/* Calling a function on another stack. */
#include "os/switch.h"

#include "os/tools.h"

#ifdef __x86_64__
#include <sys/platform/x86.h>
#endif

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define VALGRIND_STACK_REGISTER(floor, top) 0
#define VALGRIND_STACK_DEREGISTER(id) ((void)(id))
#define VALGRIND_MAKE_MEM_UNDEFINED(addr, len) ((void)(addr))
#endif

/* A function may use this much below its stack pointer. */
#define RED_ZONE ((size_t)128)

/* These functions return on another fiber than they were called on, as the tools see it. */
#define UNSEEN __attribute__((no_sanitize("address", "thread")))

WEAK void __sanitizer_start_switch_fiber(void **frames, const void *floor, size_t size);
WEAK void __sanitizer_finish_switch_fiber(void *frames, const void **old_floor, size_t *old_size);
WEAK void *__tsan_get_current_fiber(void);
WEAK void *__tsan_create_fiber(unsigned flags);
WEAK void __tsan_destroy_fiber(void *fiber);
WEAK void __tsan_switch_to_fiber(void *fiber, unsigned flags);

/* In switch.S, which reads the level: 1 with AVX, and 2 with AVX-512. */
void os_call_on(void *top, void (*fn)(void *arg), void *arg, void **old_sp);
extern HIDDEN int os_vector_level;

/* ASan may keep locals in frames of its own. Mapping new ones for each call would slow a fuzzer down severalfold. */
static THREAD_LOCAL void *spare_frames;

void os_switch_init(void)
{
#ifdef __x86_64__
	os_vector_level = CPU_FEATURE_PRESENT(AVX) && CPU_FEATURE_PRESENT(OSXSAVE);
	if (os_vector_level) {
		uint32_t enabled;

		/* libc may have been told to avoid AVX-512, which does not keep the program from using it. */
		__asm__("xgetbv" : "=a"(enabled) : "c"(0) : "edx");
		os_vector_level = (enabled & 0xe0) == 0xe0 ? 2 : (enabled & 4) != 0;
	}
#endif
}

static bool is_watched(void)
{
	return unlikely(tools.asan | tools.any_tsan | tools.valgrind);
}

void os_stay_begin(struct os_stay *stay)
{
	if (!is_watched())
		return;
	stay->away_frames = spare_frames;
	spare_frames = NULL;
	stay->id = VALGRIND_STACK_REGISTER(stay->floor, stay->top);
	if (tools.any_tsan) {
		stay->home_fiber = __tsan_get_current_fiber();
		stay->away_fiber = __tsan_create_fiber(0);
	}
}

void os_stay_end(struct os_stay *stay)
{
	if (!is_watched())
		return;
	if (tools.any_tsan && __tsan_get_current_fiber() == stay->home_fiber)
		__tsan_destroy_fiber(stay->away_fiber);
	VALGRIND_STACK_DEREGISTER(stay->id);
	if (stay->away_frames)
		spare_frames = stay->away_frames;
}

struct trip {
	struct os_stay *stay;
	void (*fn)(void *arg);
	void *arg;
	bool home;
};

static UNSEEN void depart(struct os_stay *stay, bool home)
{
	if (tools.asan && home)
		__sanitizer_start_switch_fiber(&stay->away_frames, stay->home_floor, stay->home_size);
	else if (tools.asan)
		__sanitizer_start_switch_fiber(&stay->home_frames, stay->floor, stay->top - stay->floor);
}

static UNSEEN void arrive(struct os_stay *stay, bool home)
{
	if (tools.asan && home)
		__sanitizer_finish_switch_fiber(stay->home_frames, NULL, NULL);
	else if (tools.asan)
		__sanitizer_finish_switch_fiber(stay->away_frames, &stay->home_floor, &stay->home_size);
}

static UNSEEN void far_side(void *arg)
{
	struct trip trip = *(struct trip *)arg;

	arrive(trip.stay, trip.home);
	trip.fn(trip.arg);
	depart(trip.stay, !trip.home);
}

static UNSEEN NOINLINE void travel_watched(struct trip trip, char *top, void **old_sp)
{
	VALGRIND_MAKE_MEM_UNDEFINED(top - 2 * RED_ZONE, 2 * RED_ZONE);
	depart(trip.stay, trip.home);
	/* TSan keeps a list of calls for each fiber, so both of its switches are made from this one frame. */
	if (tools.any_tsan)
		__tsan_switch_to_fiber(trip.home ? trip.stay->home_fiber : trip.stay->away_fiber, 0);
	os_call_on(top, far_side, &trip, old_sp);
	if (tools.any_tsan)
		__tsan_switch_to_fiber(trip.home ? trip.stay->away_fiber : trip.stay->home_fiber, 0);
	arrive(trip.stay, !trip.home);
}

void os_stay_run(struct os_stay *stay, void (*fn)(void *arg), void *arg)
{
	/* The heap begins right above, and a short underflow from it should not find a return address. */
	char *top = stay->top - 4 * RED_ZONE;

	if (is_watched())
		travel_watched((struct trip){stay, fn, arg, false}, top, &stay->home_sp);
	else
		os_call_on(top, fn, arg, &stay->home_sp);
}

void os_stay_visit_home(struct os_stay *stay, void (*fn)(void *arg), void *arg)
{
	char *top = (char *)round_down((uintptr_t)stay->home_sp - RED_ZONE, 16);

	if (is_watched())
		travel_watched((struct trip){stay, fn, arg, true}, top, &stay->away_sp);
	else
		os_call_on(top, fn, arg, &stay->away_sp);
}

void os_go_below(char *sp, void (*fn)(void *arg), void *arg)
{
	void *unused;

	if (!is_watched())
		os_call_on((char *)round_down((uintptr_t)sp - RED_ZONE, 16), fn, arg, &unused);
}

/* The frames that a jump skips stay on TSan's lists, so those that return here find an entry to take off. */
static UNSEEN void move_to_fiber(void *fiber)
{
	if (tools.any_tsan && __tsan_get_current_fiber() != fiber)
		__tsan_switch_to_fiber(fiber, 0);
}

UNSEEN void os_stay_will_jump(const struct os_stay *stay)
{
	move_to_fiber(stay->home_fiber);
}

/* ASan is told only now, as it cleans up the stack that a jump leaves. */
UNSEEN void os_stay_has_jumped(struct os_stay *stay)
{
	move_to_fiber(stay->home_fiber);
	depart(stay, true);
	arrive(stay, true);
}

UNSEEN void os_stay_will_unwind(struct os_stay *stay)
{
	move_to_fiber(stay->away_fiber);
	depart(stay, false);
	arrive(stay, false);
}
