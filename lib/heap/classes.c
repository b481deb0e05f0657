/* SPDX-License-Identifier: MIT */
/* From a size to its class. */
#include "heap/classes.h"

#include <pthread.h>

uint8_t class_by_step[SMALL_MAX / MIN_ALIGNMENT + 1];

static void fill_table(void)
{
	for (size_t step = 0, bin = 0; step < ARRAY_LEN(class_by_step); step++) {
		bin += step * MIN_ALIGNMENT > class_size(bin);
		class_by_step[step] = bin;
	}
}

void classes_init(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, fill_table);
}
