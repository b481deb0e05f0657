/* SPDX-License-Identifier: MIT */
/*
 * The counting of windows in lib/enter/kmap.c.
 *
 * Threads map and unmap ranges of their choice, again and again. The ranges overlap, and windows are reused, so one can
 * change its range between a thread's look at it and that thread's compare-and-swap. A range is a bit mask of pages.
 *
 * It shows that every page is open for as long as a thread has it mapped, and that all are closed in the end.
 *
 *   BROKEN_NO_RECHECK        a thread that shared a window does not look at its range again
 *   BROKEN_SHARE_FROM_ZERO   a count may rise from zero without the lock
 *   BROKEN_EARLY_COUNT       a window is counted before its pages are open
 *   BROKEN_CLOSE_OVERLAPPED  closing a window ignores the others
 */

#define THREADS 3
#define WINDOWS THREADS
#define NONE WINDOWS

byte count[WINDOWS], range[WINDOWS];
byte open; /* in the host view */
bool lock;
hidden byte other, covered;

#ifdef BROKEN_SHARE_FROM_ZERO
#define SHARABLE(window) true
#else
#define SHARABLE(window) (count[window] > 0)
#endif

inline tenant_lock()
{
	atomic { !lock; lock = true }
}

inline share_window()
{
	do
	:: window == NONE -> break
	:: window != NONE && range[window] == pages ->
		atomic {
			if
			:: SHARABLE(window) -> count[window]++; break
			:: else -> window++
			fi
		}
	:: else -> window++
	od
}

/* Which windows are counted cannot change under the lock, so the walk is one step. */
inline close_window()
{
	d_step {
		covered = 0;
#ifndef BROKEN_CLOSE_OVERLAPPED
		for (other : 0 .. WINDOWS - 1) { covered = covered | (count[other] > 0 -> range[other] : 0) }
#endif
		open = open & ~(range[window] & ~covered)
	}
}

inline put_window()
{
	if
	:: atomic { count[window] > 1 -> count[window]-- }
	:: count[window] <= 1 ->
		tenant_lock();
		atomic { assert(count[window] > 0); count[window]--; last = count[window] == 0 }
		if
		:: last -> close_window()
		:: else
		fi;
		atomic { lock = false; last = false }
	fi
}

inline open_window()
{
	window = 0;
	share_window();
	if
	:: window == NONE ->
		d_step {
			window = 0;
			do
			:: count[window] > 0 -> window++
			:: else -> break
			od;
			range[window] = pages
		}
#ifdef BROKEN_EARLY_COUNT
		count[window] = 1;
		open = open | pages
#else
		open = open | pages;
		count[window] = 1
#endif
	:: else
	fi
}

inline get_window()
{
	share_window();
#ifndef BROKEN_NO_RECHECK
	if
	:: window != NONE && range[window] != pages -> put_window(); window = NONE
	:: else
	fi;
#endif
	if
	:: window == NONE -> tenant_lock(); open_window(); lock = false
	:: else
	fi
}

active [THREADS] proctype thread()
{
	byte pages, window;
	bool last;

	do
	:: break
	:: if
		:: pages = 3 /* the first two pages */
		:: pages = 6 /* the second and third */
		fi;
		get_window();
		atomic { assert((open & pages) == pages); pages = 0 }
		put_window();
		window = 0
	od
}

active proctype when_all_have_ended()
{
	timeout;
	assert(open == 0 && !lock)
}
