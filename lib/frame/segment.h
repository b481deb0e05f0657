/* SPDX-License-Identifier: MIT */
/* A pool's memory files. The caller holds frames->lock. */
#pragma once

#include "frame/frames.h"

/* The first segment that has so many free slots in a row, or NULL. */
struct segment *segment_with_room(struct frames *frames, size_t slots);

/* Adds a segment with room for wanted slots, or for no fewer than needed where the process's limits are tight. */
MUST_USE int segment_add(struct frames *frames, size_t needed, size_t wanted, struct segment **out);

/* Frees a segment. Its addresses stay reserved, as a grave. */
void segment_destroy(struct segment *segment);

/* The segment's last live extent has been buried. */
void segment_emptied(struct segment *segment);
