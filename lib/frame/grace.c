/* SPDX-License-Identifier: MIT */
/* Grace periods. Every access is sequentially consistent: a reader is either counted or sees the new table. */
#include "frame/grace.h"

#include "os/thread.h"

#define SHARDS 16

static struct grace {
	struct {
		_Alignas(CACHE_LINE) atomic_size_t readers[2];
	} shards[SHARDS];
	atomic_uint phase, threads;
	pthread_mutex_t lock; /* one writer changes phase at a time */
} grace = {.lock = PTHREAD_MUTEX_INITIALIZER};

atomic_size_t *grace_enter(void)
{
	static THREAD_LOCAL unsigned number;

	if (unlikely(!number))
		number = add_relaxed(&grace.threads, 1) + 1;

	atomic_size_t *section = &grace.shards[number % SHARDS].readers[load_relaxed(&grace.phase)];

	atomic_fetch_add(section, 1);
	return section;
}

void grace_exit(atomic_size_t *section)
{
	atomic_fetch_sub(section, 1);
}

/* Seeing a count at zero once is enough: whoever adds to it later also sees the new table. */
static bool phase_is_empty(unsigned phase, size_t *shard)
{
	while (*shard < SHARDS && !atomic_load(&grace.shards[*shard].readers[phase]))
		++*shard;
	return *shard == SHARDS;
}

void grace_wait(void)
{
	for (unsigned phase = 0; phase < 2; phase++) {
		size_t shard = 0;

		if (phase_is_empty(phase, &shard))
			continue;
		/* Steering new readers to the other phase keeps them from holding this one up for ever. */
		pthread_mutex_lock(&grace.lock);
		atomic_store(&grace.phase, !phase);
		for (unsigned turns = 0; !phase_is_empty(phase, &shard);)
			os_relax(&turns);
		pthread_mutex_unlock(&grace.lock);
	}
}

void grace_forget(void)
{
	grace = (struct grace){.lock = PTHREAD_MUTEX_INITIALIZER};
}
