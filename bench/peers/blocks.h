/* SPDX-License-Identifier: MIT */
/* The work of one short life. It is C so that a tenant and the minimal program run the same code. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Allocates and fills blocks of 16 to 528 bytes until they add up to at least bytes. Returns false if alloc fails. */
static inline bool write_blocks(void *(*alloc)(size_t), size_t bytes)
{
	/* A table of sizes drawn beforehand would be more memory for fork to copy. */
	uint32_t random = 1;

	for (size_t done = 0; done < bytes;) {
		random = random * 1664525 + 1013904223;

		size_t size = 16 + (random >> 16) % 513;
		void *block = alloc(size);

		if (!block)
			return false;
		memset(block, 1, size);
		/* Nothing reads the block, so the compiler could otherwise drop it. */
		__asm__ volatile("" : : "r"(block) : "memory");
		done += size;
	}
	return true;
}
