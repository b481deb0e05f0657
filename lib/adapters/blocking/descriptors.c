/* SPDX-License-Identifier: MIT */
/* Waiting on a descriptor that another thread may close. */
#include "adapters/blocking/descriptors.h"

#include <sys/stat.h>

#include "adapters/blocking/handlers.h"

/* ppoll() looks a number up again when it is woken. If that is now a file with no events, nothing would wake it. */
#define CHECK_AGAIN_NS ((long)NS_PER_SEC)

bool hold_file(int fd, struct held_file *file)
{
	struct stat status;

	if (fstat(fd, &status))
		return false;
	*file = (struct held_file){fd, status.st_dev, status.st_ino};
	return true;
}

static bool is_still_there(const struct held_file *file)
{
	struct held_file now;

	return hold_file(file->fd, &now) && now.device == file->device && now.inode == file->inode;
}

struct watch {
	struct held_file file;
	short events;
	struct deadline deadline;
	int result;
};

static void watch_file(void *arg)
{
	struct watch *job = arg;
	struct signal_mark mark = signals_mark();

	do {
		struct deadline until = deadline_within(&job->deadline, CHECK_AGAIN_NS);

		job->result = await_events(false, job->events ? job->file.fd : -1, job->events, &until, NULL);
		if (!job->result && interrupted_since(mark, false))
			job->result = -EINTR;
	} while (!job->result && !deadline_has_passed(&job->deadline) && is_still_there(&job->file));
}

int await_file(bool out, const struct held_file *file, short events, const struct deadline *deadline)
{
	struct watch job = {*file, events, *deadline, 0};

	run_wait(out, watch_file, &job, sizeof(job));
	return is_still_there(file) ? job.result : -EBADF;
}
