/* SPDX-License-Identifier: MIT */
/* What all pools of a process share. */
#include "pool/process.h"

#include <stdlib.h>
#include <xpfo/fault.h>

#include "enter/enter.h"
#include "enter/gate.h"
#include "enter/private.h"
#include "enter/signals.h"
#include "enter/thread.h"
#include "frame/directory.h"
#include "frame/graves.h"
#include "os/pin.h"
#include "os/signal.h"
#include "os/spare.h"
#include "os/tools.h"
#include "util/memory.h"

/* It is there if xpfo-malloc is. */
extern WEAK int xpfo_malloc_exempt(const char *library);

static struct process {
	pthread_mutex_t lock; /* held while a pool starts or stops; taken before any other */
	size_t pools;
} process = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Any lock may have been held by a thread that the child does not have, so all is set afresh and nothing is freed. */
static void forget_parent(void)
{
	process = (struct process){.lock = PTHREAD_MUTEX_INITIALIZER};
	private_forget();
	threads_forget();
	gate_forget();
	flush_forget();
	directory_forget(private_inherited(), graves_deadline());
	graves_forget();
	os_spares_forget();
}

static void set_up_once(void)
{
	os_map_init();
	tools_init();
	os_switch_init();
	/* Handlers run last to first, so this one runs before the leak check. Without it, leaks are over-reported. */
	if (tools.leak_check)
		atexit(directory_show_pointers);
}

int process_set_up(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (os_pin_library())
		return fail_no_memory();
	pthread_once(&once, set_up_once);

	int err = os_claim_process(forget_parent);

	return err || (err = private_watch_forks()) ? err : threads_watch_exits(thread_at_exit);
}

static int join(const struct xpfo_pool_opts *opts)
{
	if (xpfo_malloc_exempt && !allocator_beneath)
		return fail(EOPNOTSUPP, "xpfo-malloc is loaded, and cannot serve a copy of libxpfo.a: link libxpfo.so");
	if (!process.pools) {
		int err = os_spares_start();

		if (err)
			return err;
		if ((err = gate_start(opts->isolation, opts->max_keys))) {
			os_spares_stop();
			return err;
		}
	} else if (opts->isolation != isolation) {
		return fail(EINVAL, "opts->isolation differs from that of another pool in this process");
	}
	process.pools++;
	return 0;
}

static void leave(void)
{
	if (--process.pools)
		return;
	gate_stop();
	os_spares_stop();
}

int process_add_pool(struct xpfo_pool *pool)
{
	pthread_mutex_lock(&process.lock);

	int err = join(&pool->opts);

	if (!err && (err = flush_start(&pool->flush)))
		leave();
	pthread_mutex_unlock(&process.lock);
	return err;
}

void process_remove_pool(struct xpfo_pool *pool)
{
	pthread_mutex_lock(&process.lock);
	flush_stop(&pool->flush);
	leave();
	pthread_mutex_unlock(&process.lock);
}

int xpfo_fault_handler_install(void)
{
	int err = os_catches(OS_FAULTS) ? 0 : process_set_up();

	return err ? err : signals_catch(OS_FAULTS);
}
