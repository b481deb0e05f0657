/* SPDX-License-Identifier: MIT */
/* A sparse memory file, mapped twice. */
#pragma once

#include "os/process.h"

/* Both views are aligned to this, and have at least this much unusable space on either side. */
#define OS_HUGE_SIZE (2 * MIB)

struct os_file {
	struct os_fd handle;
	size_t size;
	char *host, *view;
	char *reservation; /* holds both views and the gaps */
};

/* The size of the reservation. */
static inline size_t os_file_footprint(const struct os_file *file)
{
	return 2 * file->size + 4 * OS_HUGE_SIZE;
}

/* The largest file that is modest under the process's limits. */
size_t os_file_size_hint(void);

/* The tenant view starts closed. Neither view reaches a core dump or a child of fork, nor gets huge pages unasked. */
MUST_USE int os_file_create(struct os_file *file, size_t size, bool host_open);
void os_file_unmap(const struct os_file *file);
void os_file_destroy(struct os_file *file);

/* Frees the pages, which read as zeros afterwards. It aborts rather than leave data behind. */
void os_file_punch(const struct os_file *file, size_t offset, size_t len);

/* False after a punch means that a page survived it, zeroed: part of a huge page that I/O still pins. */
bool os_file_is_hole(const struct os_file *file, size_t offset, size_t len);

MUST_USE int os_file_read(const struct os_file *file, size_t offset, void *dst, size_t len);
MUST_USE int os_file_write(const struct os_file *file, size_t offset, const void *src, size_t len);

/* Unlike a punch, keeps the pages. */
MUST_USE int os_file_write_zeros(const struct os_file *file, size_t offset, size_t len);

/* Passes all that is not a hole to visit, as far as it can be read. */
void os_file_scan(const struct os_file *file, void (*visit)(const uintptr_t *words, size_t n));
