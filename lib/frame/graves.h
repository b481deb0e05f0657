/* SPDX-License-Identifier: MIT */
/*
 * A grave is address space that a tenant has had and that nobody may have again yet. A stale pointer, or I/O that still
 * names the address, then faults instead of reaching the next tenant.
 *
 * An extent that is given up is buried in its segment, where it merges with the closed view around it. A segment with
 * nothing but graves is replaced by a bare reservation, which outlives its pool. Either kind ends when GRAVE_LIFE more
 * tenants have been created in the process, or sooner, oldest first, if graves would crowd the address space.
 *
 * Unless a call says otherwise, the caller holds frames->lock.
 */
#pragma once

#include "frame/frames.h"

#define GRAVE_LIFE 65536

/* These three need no lock. The clock counts the tenants that the process has created. */
void graves_tick(void);
uint64_t graves_deadline(void);
bool graves_is_due(uint64_t deadline);

/* The extent is wiped and closed. */
void graves_bury_extent(struct extent *extent);

/* Closes the segment's file, and takes over its addresses. */
void graves_bury_segment(struct segment *segment);

/* Ends the graves that are due, and those that take more address space than can be spared. */
void graves_end_due(struct frames *frames);

/* After -ENOMEM: ends the oldest grave, if graves are what keeps a segment of so many slots from being made. */
bool graves_yield(struct frames *frames, size_t slots);

/* In a child, which inherits no buried extent. */
void graves_forget(void);
