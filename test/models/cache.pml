/* SPDX-License-Identifier: MIT */
/*
 * Taking a cache from its thread, in lib/heap/cache.h and cache.c.
 *
 * The owner allocates again and again with no fence, so its stores wait in a buffer, as on x86. Another thread trims
 * the heap again and again. It shows that the owner never uses a cache that has been taken from it.
 *
 *   BROKEN_NO_MEMBARRIER     the taker does not have the kernel fence the owner
 *   BROKEN_IGNORE_IN_HEAP    the taker does not ask whether the owner is in the heap
 *   BROKEN_IGNORE_FAST       the taker does not ask whether the owner has set fast again
 *   BROKEN_IGNORE_EVICTED    the owner's slow path does not ask whether it has lost its cache
 */

mtype = { BEGIN, END, SET_FAST };
chan buffer = [4] of { mtype };

bool in_heap, fast, evicted; /* in memory */
bool held = true;            /* the cache is the owner's */
bool lock;

inline heap_lock()
{
	atomic { !lock; lock = true }
}

active proctype memory()
{
end:	do
	:: atomic { buffer ? BEGIN -> in_heap = true }
	:: atomic { buffer ? END -> in_heap = false }
	:: atomic { buffer ? SET_FAST -> fast = true }
	od
}

inline cache_attach()
{
#ifndef BROKEN_IGNORE_EVICTED
	if
	:: evicted ->
		empty(buffer); /* a lock is a fence */
		heap_lock();
		if
		:: evicted -> assert(!held); evicted = false; held = true
		:: else
		fi;
		lock = false
	:: else
	fi;
#endif
	buffer ! SET_FAST
}

active proctype owner()
{
	do
	:: break
	:: buffer ! BEGIN;
		/* A thread sees its own stores at once. A large block takes the slow path whatever fast says. */
		if
		:: fast || buffer ?? [SET_FAST]
		:: cache_attach()
		fi;
		assert(held);
		buffer ! END
	od
}

inline evict_others()
{
	evicted = true;
	fast = false;
#ifndef BROKEN_NO_MEMBARRIER
	empty(buffer);
#endif
#ifndef BROKEN_IGNORE_IN_HEAP
	busy = in_heap;
#endif
#ifndef BROKEN_IGNORE_FAST
	busy = busy || fast;
#endif
	if
	:: busy -> evicted = false; busy = false
	:: else -> held = false
	fi
}

active proctype taker()
{
	bool busy;

	do
	:: break
	:: heap_lock();
		if
		:: held -> evict_others()
		:: else
		fi;
		lock = false
	od
}
