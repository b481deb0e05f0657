/* SPDX-License-Identifier: MIT */
/*
 * The deferred drain of lib/flush/deferred.c, on a CPU with a store buffer.
 *
 * The owner queues the revocation of a few frames and then idles for good. The timer drains what is left. A third
 * thread settles one of the frames and opens it again, as kmap and take do. Only the owner's stores are buffered: the
 * others fence before each load that matters. A set of frames is a bit mask.
 *
 * It shows that one thread at a time works on the queue, that a frame is closed once settle() returns, that no late
 * revocation closes it again, and that no frame stays open when all threads are idle.
 *
 *   BROKEN_NO_MEMBARRIER  whoever claims the queue fences only itself
 *   BROKEN_LATE_DISARM    the timer disarms after its drain
 *   BROKEN_EARLY_BOUNDS   a drain clears the queue's bounds before it closes the ranges
 */

#define FRAMES 3

/* The variables that the owner stores to without a fence. HANDED stands for the release of the tenant's lock. */
#define BUSY 0
#define RANGES 1
#define BOUNDS 2
#define HANDED 3
#define VARIABLES 4

byte memory[VARIABLES];
chan store_buffer = [6] of { byte, byte };
byte buffered[VARIABLES], newest[VARIABLES]; /* how many stores wait there, and the last of them */

bool claimed, claim_lock, armed;

byte closed, reopened; /* in the host view */
byte workers;          /* on the queue */

/* A CPU reads its own stores first. */
#define LOAD(is_owner, variable) ((is_owner && buffered[variable] > 0) -> newest[variable] : memory[variable])

inline store(is_owner, variable, value)
{
	atomic {
		if
		:: is_owner -> store_buffer ! variable, value; newest[variable] = value; buffered[variable]++
		:: else -> memory[variable] = value
		fi
	}
}

active proctype store_buffer_drain()
{
	byte variable, value;
end:	do
	:: atomic { store_buffer ? variable, value; memory[variable] = value; buffered[variable]--; variable = 0; value = 0 }
	od
}

/* A fence of the owner's, or one that membarrier makes it run. */
#define OWNER_FENCE empty(store_buffer)

inline lock_claims()
{
	atomic { !claim_lock; claim_lock = true }
}

inline close(frames)
{
	atomic { assert((frames & reopened) == 0); closed = closed | frames }
}

inline drain(is_owner)
{
	ranges = LOAD(is_owner, RANGES);
	if
	:: ranges != 0 ->
#ifdef BROKEN_EARLY_BOUNDS
		store(is_owner, BOUNDS, 0);
#endif
		close(ranges);
		store(is_owner, RANGES, 0);
		store(is_owner, BOUNDS, 0);
		ranges = 0
	:: else
	fi
}

inline own(fenced)
{
	do
	:: store(true, BUSY, 1);
		if
		:: fenced -> OWNER_FENCE
		:: else
		fi;
		if
		:: !claimed -> break
		:: else -> store(true, BUSY, 0); OWNER_FENCE; !claim_lock
		fi
	od;
	atomic { workers++; assert(workers == 1) }
}

inline disown()
{
	workers--;
	store(true, BUSY, 0)
}

/* With frames 0, it drains the queue whatever its bounds. */
inline drain_others(frames)
{
	lock_claims();
	claimed = (frames == 0 || (memory[BOUNDS] & frames) != 0);
#ifndef BROKEN_NO_MEMBARRIER
	OWNER_FENCE;
#endif
	if
	:: claimed ->
		memory[BUSY] == 0;
		atomic { workers++; assert(workers == 1) }
		drain(false);
		workers--;
		claimed = false
	:: else
	fi;
	claim_lock = false
}

active proctype owner()
{
	byte frame = 1, ranges;

	do
	:: frame < (1 << FRAMES) ->
		/* revoke() */
		own(false);
		ranges = LOAD(true, RANGES) | frame;
		store(true, RANGES, ranges);
		store(true, BOUNDS, ranges);
		if
		:: drain(true) /* at the ceiling */
		:: skip
		fi;
		disown();
		if
		:: !armed -> OWNER_FENCE; armed = true
		:: else
		fi;
		store(true, HANDED, frame);

		/* drain_mine(), if a context switch follows */
		if
		:: LOAD(true, BOUNDS) != 0 -> own(true); drain(true); disown()
		:: skip
		fi;
		frame = frame << 1
	:: else -> break
	od
}

active proctype timer()
{
	byte ranges;
end:	do
	:: armed ->
#ifdef BROKEN_LATE_DISARM
		drain_others(0);
		armed = false
#else
		armed = false;
		drain_others(0)
#endif
	od
}

active proctype settler()
{
	byte frame, ranges;

	atomic { memory[HANDED] != 0; frame = memory[HANDED] }
	if
	:: (memory[BOUNDS] & frame) != 0 -> drain_others(frame)
	:: else
	fi;
	atomic { assert((closed & frame) != 0); reopened = frame }
}

active proctype when_all_is_idle()
{
	timeout;
	assert(closed == (1 << FRAMES) - 1)
}
