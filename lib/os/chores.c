/* SPDX-License-Identifier: MIT */
/* Slow memory work in batches. */
#include "os/chores.h"

#include <liburing.h>
#include <linux/falloc.h>
#include <stdlib.h>

#include "os/linux.h"
#include "os/thread.h"

struct os_ring {
	struct io_uring uring;
	struct os_fd handle;
	bool broken; /* it holds entries that were never submitted, and must never be */
};

static const char *setup(struct os_ring *ring)
{
	if (io_uring_queue_init(OS_CHORES_MAX, &ring->uring, 0))
		return "io_uring is denied or missing";
	if (io_uring_ring_dontfork(&ring->uring)) {
		io_uring_queue_exit(&ring->uring);
		return "a ring cannot be kept from children of fork";
	}
	os_fd_track(&ring->handle, ring->uring.ring_fd);
	return NULL;
}

const char *os_ring_open(struct os_ring **out)
{
	struct os_ring *ring = calloc(1, sizeof(*ring));

	*out = NULL;
	if (!ring)
		return "malloc had no memory for a ring";
	os_fork_block();

	const char *why = setup(ring);

	os_fork_allow();
	if (why)
		free(ring);
	else
		*out = ring;
	return why;
}

void os_ring_close(struct os_ring *ring)
{
	if (!ring)
		return;
	os_fork_block();
	os_fd_untrack(&ring->handle);
	io_uring_queue_exit(&ring->uring);
	os_fork_allow();
	free(ring);
}

/* Returns how many chores, from the first, the ring has run. */
static size_t run_on_ring(struct os_ring *ring, struct os_chore *chores, size_t n,
                          void (*prepare)(struct io_uring_sqe *, const struct os_chore *))
{
	if (!ring || ring->broken || !n)
		return 0;
	for (size_t i = 0; i < n; i++) {
		struct io_uring_sqe *sqe = io_uring_get_sqe(&ring->uring);

		prepare(sqe, &chores[i]);
		io_uring_sqe_set_data(sqe, &chores[i]);
		/* One after the other: a batch should not take every CPU. */
		io_uring_sqe_set_flags(sqe, i + 1 < n ? IOSQE_IO_HARDLINK : 0);
	}

	int result = io_uring_submit_and_wait(&ring->uring, n);
	size_t submitted = result < 0 ? 0 : result;

	ring->broken = submitted < n;
	/* Returning early would let a chore outlive its frames' owner. */
	for (size_t i = 0; i < submitted; i++) {
		struct io_uring_cqe *cqe;

		while (io_uring_wait_cqe(&ring->uring, &cqe))
			os_sleep(NS_PER_MS);
		((struct os_chore *)io_uring_cqe_get_data(cqe))->done = cqe->res == 0;
		io_uring_cqe_seen(&ring->uring, cqe);
	}
	return submitted;
}

static void prepare_punch(struct io_uring_sqe *sqe, const struct os_chore *chore)
{
	io_uring_prep_fallocate(sqe, chore->file->handle.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
	                        (off_t)chore->offset, (off_t)chore->len);
}

void os_punch_all(struct os_ring *ring, struct os_chore *chores, size_t n)
{
	size_t ran = run_on_ring(ring, chores, n, prepare_punch);

	for (size_t i = 0; i < n; i++)
		if (i >= ran || !chores[i].done)
			os_file_punch(chores[i].file, chores[i].offset, chores[i].len);
}

static void prepare_collapse(struct io_uring_sqe *sqe, const struct os_chore *chore)
{
	io_uring_prep_madvise(sqe, chore->file->view + chore->offset, (off_t)chore->len, MADV_COLLAPSE);
}

bool os_collapse(struct os_ring *ring, const struct os_file *file, size_t offset, size_t len)
{
	struct os_chore chore = {file, offset, len, false};

	if (run_on_ring(ring, &chore, 1, prepare_collapse))
		return chore.done;
	return !madvise(file->view + offset, len, MADV_COLLAPSE);
}
