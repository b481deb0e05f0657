/* SPDX-License-Identifier: MIT */
/*
 * Gang entry: the seats and the line of lib/enter/gate.c, with the opening and closing of lib/pages/view.c.
 *
 * Threads enter and leave tenants of their choice, again and again, and may time out. An operator retires and shuts
 * one tenant. Time is left open: a slice may end at any look at the clock, and a sleep may or may not end early.
 *
 * It shows that two tenants are never open on one seat, that a thread inside finds its tenant open and not shut, that
 * no wake-up is lost, and that no thread passes an overdue waiter twice.
 *
 *   ALSO_KEYS              an empty tenant stays open until it loses its seat, as under XPFO_ISOLATE_THREADS
 *   BROKEN_PLAIN_VACATE    a seat is taken away with a store, not a compare-and-swap
 *   BROKEN_LATE_WAKE_FLAG  the first in line asks to be woken only after it has looked at the seat
 *   BROKEN_NO_HANDOVER     a waiter that leaves the head of the line does not wake the next
 *   BROKEN_NO_OVERDUE      the fast path does not read overdue
 */

#define THREADS 3
#define TENANTS 2
#define NOBODY 255

/* tenant->pass is one word, so these change together. */
byte inside[TENANTS], arriving[TENANTS];
bool seated[TENANTS], retired[TENANTS], shut[TENANTS];

bool overdue, wake_first, lock;
byte seat = NOBODY;
chan line = [THREADS] of { byte };

mtype = { WAITING, ADMITTED, REFUSED };
mtype result[THREADS];
byte wants[THREADS];
bool awake[THREADS], polls[THREADS];

bool open[TENANTS];
byte entered[TENANTS];

bool has_passed[THREADS]; /* the waiter that is overdue now */
hidden byte scratch, other; /* only inside a d_step */

inline gate_lock()
{
	atomic { !lock; lock = true }
}

inline signal_first()
{
	if
	:: len(line) > 0 -> line ? <scratch>; awake[scratch] = true
	:: else
	fi
}

inline dismiss(waiter, how)
{
	if
	:: line ? [eval(waiter)] ->
		line ? _;
		overdue = false;
		wake_first = false;
		for (scratch : 0 .. THREADS - 1) { has_passed[scratch] = false }
#ifndef BROKEN_NO_HANDOVER
		signal_first()
#endif
	:: else -> line ?? eval(waiter)
	fi;
	result[waiter] = how;
	awake[waiter] = true
}

inline dismiss_all(tenant, how)
{
	for (other : 0 .. THREADS - 1) {
		if
		:: result[other] == WAITING && wants[other] == tenant ->
			if
			:: how == ADMITTED -> arriving[tenant]--; inside[tenant]++
			:: else
			fi;
			dismiss(other, how)
		:: else
		fi
	}
	skip
}

inline admit(tenant)
{
	if
	:: seated[tenant] -> admitted = true
	:: else ->
		if
		:: seat == NOBODY
		:: seat != NOBODY && inside[seat] > 0
		:: else ->
			/* vacate() */
			atomic {
				if
#ifndef BROKEN_PLAIN_VACATE
				:: inside[seat] > 0
#endif
				:: else -> seated[seat] = false
				fi
			}
		fi;
		atomic {
			if
			:: seat == NOBODY || !seated[seat] ->
#ifdef ALSO_KEYS
				open[1 - tenant] = false; /* view_evict() */
#endif
				seat = tenant;
				admitted = true
			:: else
			fi
		}
	fi;
	atomic {
		if
		:: admitted -> seated[tenant] = true; arriving[tenant]--; inside[tenant]++
		:: else
		fi
	}
}

inline try_as_first()
{
	if
	:: overdue = true
	:: skip
	fi;
#ifndef BROKEN_LATE_WAKE_FLAG
	wake_first = overdue || !polls[me];
#endif
	admit(wants[me]);
#ifdef BROKEN_LATE_WAKE_FLAG
	wake_first = overdue || !polls[me];
#endif
	atomic {
		if
		:: admitted -> d_step { dismiss(me, ADMITTED); dismiss_all(wants[me], ADMITTED) }
		:: else -> sleep_ends = !overdue
		fi
	}
}

inline wait_in_line()
{
	atomic { line ! me; result[me] = WAITING }
	do
	:: result[me] != WAITING -> break
	:: else ->
		if
		:: line ? [eval(me)] -> try_as_first()
		:: else
		fi;
		atomic {
			if
			:: result[me] != WAITING
			:: result[me] == WAITING -> d_step { dismiss(me, REFUSED) } /* timeout_ns is over */
			:: result[me] == WAITING ->
				if
				:: awake[me] = sleep_ends
				:: awake[me] = true
				fi;
				sleep_ends = false;
				lock = false;
				awake[me] && !lock;
				lock = true
			fi
		}
	od;
	atomic { admitted = result[me] == ADMITTED; result[me] = 0; awake[me] = false; polls[me] = false; sleep_ends = false }
}

/* Sets admitted. */
inline gate_enter(tenant)
{
#ifndef BROKEN_NO_OVERDUE
	queues = overdue;
#endif
	atomic {
		if
		:: retired[tenant] -> queues = false
		:: !retired[tenant] && seated[tenant] && !shut[tenant] && !queues ->
			inside[tenant]++;
			admitted = true;
			assert(!has_passed[me]);
			has_passed[me] = overdue
		:: else -> arriving[tenant]++; queues = true
		fi
	}
	if
	:: queues ->
		/* enter_slowly() */
		gate_lock();
		if
		:: shut[tenant] || retired[tenant]
		:: else ->
			if
			:: !overdue -> admit(tenant)
			:: else
			fi;
			if
			:: !admitted -> wait_in_line()
			:: else
			fi
		fi;
		atomic { arriving[tenant] = arriving[tenant] - !admitted; lock = false; queues = false }
	:: else
	fi
}

inline gate_leave(tenant)
{
	atomic { inside[tenant]--; last = inside[tenant] == 0; wants[me] = 0 }
	if
	:: last && wake_first ->
		atomic {
			!lock;
			last = false;
			if
			:: wake_first ->
				d_step { assert(len(line) > 0); wake_first = false; signal_first(); polls[scratch] = true }
			:: else
			fi
		}
	:: else -> last = false
	fi
}

active [THREADS] proctype thread()
{
	byte me = _pid;
	bool admitted, queues, sleep_ends, last;

	do
	:: break
	:: if
		:: wants[me] = 0
		:: wants[me] = 1
		fi;
		gate_enter(wants[me]);
		if
		:: admitted ->
			atomic {
				admitted = false;
				entered[wants[me]]++;
				open[wants[me]] = true;
				assert(!open[1 - wants[me]])
			}
			atomic {
				assert(open[wants[me]] && !shut[wants[me]]);
				entered[wants[me]]--;
#ifndef ALSO_KEYS
				open[wants[me]] = entered[wants[me]] > 0
#endif
			}
			gate_leave(wants[me])
		:: else -> wants[me] = 0
		fi
	od
}

active proctype operator()
{
	if
	:: atomic { !lock; retired[1] = true; d_step { dismiss_all(1, REFUSED) } }
	:: skip
	fi;
	if
	:: atomic { !lock && inside[1] + arriving[1] == 0; shut[1] = true }
	:: skip
	fi
}
