/* SPDX-License-Identifier: MIT */
/* Mappings held back: spare i is page 2i + 1 of a closed region, made readable to split it. */
#include "os/spare.h"

#include "os/process.h"
#include "os/thread.h"
#include "util/error.h"

/* Half of the default vm.max_map_count. */
#define SPARES_MAX ((size_t)16384)

/* For undoing a failed call, and for when another thread snatches a mapping that was just given up. */
#define SPARES_ALWAYS 4

/* Kept when nobody wants them: enough for a deferred queue to fill and drain with no system call here. */
#define SPARES_IDLE 64

static struct spares {
	pthread_mutex_t lock; /* guards changes of made; no lock is taken under it */
	char *region;
	atomic_size_t made, wanted;
	uint64_t shrunk_at;
	_Atomic uint64_t keep_until; /* set when spares are remade soon after being given back */
} spares = {.lock = PTHREAD_MUTEX_INITIALIZER};

static size_t region_size(void)
{
	return (2 * SPARES_MAX + 1) * PAGE_BYTES;
}

static int set_spare(size_t i, enum os_access access)
{
	return os_protect(spares.region + (2 * i + 1) * PAGE_BYTES, PAGE_BYTES, access, OS_NO_KEY);
}

int os_spares_start(void)
{
	int err = os_reserve(region_size(), &spares.region);

	if (err)
		return err;
	if ((err = os_keep_from_children(spares.region, region_size())) || (err = os_spares_reserve(SPARES_ALWAYS)))
		os_spares_stop();
	return err;
}

void os_spares_stop(void)
{
	os_unreserve(spares.region, region_size());
	os_spares_forget();
}

void os_spares_forget(void)
{
	spares = (struct spares){.lock = PTHREAD_MUTEX_INITIALIZER};
}

int os_spares_reserve(size_t n)
{
	size_t wanted = atomic_fetch_add(&spares.wanted, n) + n;
	int err = 0;

	if (wanted <= spares.made)
		return 0;
	if (wanted > SPARES_MAX)
		err = fail(ENOMEM, "more than 16,384 separate ranges would be open at once");
	pthread_mutex_lock(&spares.lock);
	if (os_now_coarse() < spares.shrunk_at + NS_PER_SEC)
		spares.keep_until = os_now_coarse() + NS_PER_SEC;
	while (!err && spares.made < wanted && !(err = set_spare(spares.made, OS_READ_ONLY)))
		spares.made++;
	pthread_mutex_unlock(&spares.lock);
	if (err)
		os_spares_release(n);
	return err;
}

void os_spares_release(size_t n)
{
	if (likely(spares.made <= 2 * (atomic_fetch_sub(&spares.wanted, n) - n) + SPARES_IDLE) ||
	    os_now_coarse() < spares.keep_until)
		return;
	pthread_mutex_lock(&spares.lock);

	size_t made = spares.made;

	/* Lowered before wanted is read, as os_spares_reserve() raises wanted before it reads this: one sees the other.
	 */
	spares.made = 0;

	size_t kept = min(made, spares.wanted + SPARES_IDLE);
	bool merged = !os_protect(spares.region + 2 * kept * PAGE_BYTES, 2 * (made - kept) * PAGE_BYTES, OS_CLOSED,
	                          OS_NO_KEY);

	spares.made = merged ? kept : made;
	spares.shrunk_at = os_now_coarse();
	pthread_mutex_unlock(&spares.lock);
}

void os_protect_surely(void *addr, size_t len, enum os_access access, int key)
{
	const char *why = last_error; /* the caller may be undoing a call whose error it is about to return */
	int err = os_protect(addr, len, access, key);

	if (likely(!err))
		return;

	/* The lock keeps os_spares_reserve() from taking back what is given up here. */
	pthread_mutex_lock(&spares.lock);
	for (unsigned tries = 0; (err = os_protect(addr, len, access, key));) {
		if (err == -ENOMEM && spares.made && !set_spare(spares.made - 1, OS_CLOSED))
			spares.made--;
		else if (++tries < OS_TRIES)
			os_sleep(NS_PER_MS);
		else
			die("protection cannot be restored: mprotect keeps failing");
	}
	pthread_mutex_unlock(&spares.lock);
	last_error = why;
}
