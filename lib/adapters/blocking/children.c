/* SPDX-License-Identifier: MIT */
/* Waiting for threads and child processes to end. */
#include "adapters/blocking/wait.h"

struct joining {
	pthread_t thread;
	struct deadline deadline;
	void *result;
	int err;
};

static void join_copy(void *arg)
{
	struct joining *job = arg;
	const struct deadline *until = &job->deadline;

	job->err = until->is_set ? LIBC(pthread_clockjoin_np)(job->thread, &job->result, until->clock, &until->at)
	                         : LIBC(pthread_join)(job->thread, &job->result);
}

static int join_inside(pthread_t thread, void **result, struct deadline deadline)
{
	struct joining job = {.thread = thread, .deadline = deadline};

	xpfo_locals_offer();
	/* libc's record of a thread lies on its stack, which the program may have put in the tenant. */
	if ((job.err = LIBC(pthread_tryjoin_np)(thread, &job.result)) == EBUSY)
		run_wait(!is_private((void *)thread) && !deadline_has_passed(&deadline) && may_step_out(FOR_LOCK),
		         join_copy, &job, sizeof(job));
	if (!job.err && result)
		*result = job.result;
	return job.err;
}

WRAPPER int pthread_join(pthread_t thread, void **result)
{
	return in_tenant() ? join_inside(thread, result, NEVER) : LIBC(pthread_join)(thread, result);
}

WRAPPER int pthread_clockjoin_np(pthread_t thread, void **result, clockid_t clock, const struct timespec *at)
{
	if (!in_tenant() || (at && !is_deadline(clock, at)))
		return LIBC(pthread_clockjoin_np)(thread, result, clock, at);
	return join_inside(thread, result, at ? deadline_at(clock, at) : NEVER);
}

WRAPPER int pthread_timedjoin_np(pthread_t thread, void **result, const struct timespec *at)
{
	if (!in_tenant())
		return LIBC(pthread_timedjoin_np)(thread, result, at);
	return pthread_clockjoin_np(thread, result, CLOCK_REALTIME, at);
}

struct reaping {
	pid_t pid;
	int options, status, result;
	struct rusage usage;
};

static void reap_copy(void *arg)
{
	struct reaping *job = arg;

	job->result = LIBC(wait4)(job->pid, &job->status, job->options, &job->usage);
}

WRAPPER pid_t wait4(pid_t pid, int *status, int options, struct rusage *usage)
{
	if (!in_tenant() || options & WNOHANG)
		return LIBC(wait4)(pid, status, options, usage);

	pid_t ended = LIBC(wait4)(pid, status, options | WNOHANG, usage);

	if (ended)
		return ended;

	struct reaping job = {.pid = pid, .options = options};

	run_wait(may_step_out(FOR_EVENT), reap_copy, &job, sizeof(job));
	if (job.result > 0 && status)
		*status = job.status;
	if (job.result > 0 && usage)
		*usage = job.usage;
	return job.result;
}

WRAPPER pid_t wait3(int *status, int options, struct rusage *usage)
{
	return in_tenant() ? wait4(-1, status, options, usage) : LIBC(wait3)(status, options, usage);
}

WRAPPER pid_t waitpid(pid_t pid, int *status, int options)
{
	return in_tenant() ? wait4(pid, status, options, NULL) : LIBC(waitpid)(pid, status, options);
}

WRAPPER pid_t wait(int *status)
{
	return in_tenant() ? wait4(-1, status, 0, NULL) : LIBC(wait)(status);
}

struct watching {
	idtype_t type;
	id_t id;
	int options, result;
	siginfo_t info;
};

static void watch_copy(void *arg)
{
	struct watching *job = arg;

	job->result = LIBC(waitid)(job->type, job->id, &job->info, job->options);
}

WRAPPER int waitid(idtype_t type, id_t id, siginfo_t *info, int options)
{
	if (!in_tenant() || options & WNOHANG)
		return LIBC(waitid)(type, id, info, options);

	struct watching job = {.type = type, .id = id, .options = options};

	job.result = LIBC(waitid)(type, id, &job.info, options | WNOHANG);
	if (!job.result && !job.info.si_pid)
		run_wait(may_step_out(FOR_EVENT), watch_copy, &job, sizeof(job));
	if (!job.result && info)
		*info = job.info;
	return job.result;
}
