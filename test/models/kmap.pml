/* SPDX-License-Identifier: MIT */
/*
 * The counting of windows in lib/enter/kmap.c, and their table in lib/pages/windows.c.
 *
 * Threads map and unmap ranges of their choice, again and again. A range is a bit mask of pages, and the ranges overlap.
 * A window keeps its range for life. It is found with no lock, in a grace section, and freed once those have ended.
 *
 * It shows that every page is open for as long as a thread has it mapped, that no thread touches a window that has been
 * freed, and that all pages are closed in the end.
 *
 *   BROKEN_NO_GRACE          a window is freed without waiting for the threads that may have found it
 *   BROKEN_SHARE_FROM_ZERO   a count may rise from zero without the lock
 *   BROKEN_EARLY_COUNT       a window is counted before its pages are open
 *   BROKEN_CLOSE_OVERLAPPED  closing a window ignores the others
 */

#define THREADS 3
#define WINDOWS THREADS
#define NONE WINDOWS
#define ME (1 << _pid)

byte count[WINDOWS];
byte range[WINDOWS]; /* 0 while the memory is free */
bool listed[WINDOWS];
byte open; /* in the host view */
byte readers, awaited; /* the threads in a grace section, and those of them that a writer waits for */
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

/* While the table grows, a search with no lock may miss a window. */
inline share_window(may_miss)
{
	readers = readers | ME;
	atomic {
		window = 0;
		do
		:: window == NONE || (listed[window] && range[window] == pages) -> break
		:: may_miss -> window = NONE; break
		:: window != NONE && !(listed[window] && range[window] == pages) -> window++
		od
	}
	atomic {
		assert(window == NONE || range[window] == pages);
		if
		:: window != NONE && SHARABLE(window) -> count[window]++
		:: else -> window = NONE
		fi
	}
	atomic { readers = readers & ~ME; awaited = awaited & ~ME }
}

/* Which windows are listed cannot change under the lock, so the walk is one step. */
inline close_window()
{
	d_step {
		listed[window] = false;
		covered = 0;
#ifndef BROKEN_CLOSE_OVERLAPPED
		for (other : 0 .. WINDOWS - 1) { covered = covered | (listed[other] -> range[other] : 0) }
#endif
		open = open & ~(range[window] & ~covered)
	}
#ifndef BROKEN_NO_GRACE
	awaited = readers;
	awaited == 0;
#endif
	range[window] = 0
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
	share_window(false);
	if
	:: window == NONE ->
		d_step {
			window = 0;
			do
			:: range[window] -> window++
			:: else -> break
			od;
			range[window] = pages;
			listed[window] = true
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
	share_window(true);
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
