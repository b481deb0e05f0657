/* SPDX-License-Identifier: MIT */
/* Starting the audit, and recording what is allocated from then on. */
#include "adapters/malloc/audit/watch.h"

#include <pthread.h>
#include <xpfo/audit.h>

#include "adapters/malloc/audit/records.h"
#include "adapters/malloc/host.h"

static atomic_bool started, incomplete;
static int start_error;
static pthread_key_t exit_key;

static THREAD_LOCAL bool recording, is_known;

static void add(struct record record)
{
	if (!record.site || !records_add(record))
		incomplete = true;
}

/* A library that is loaded later has its variables in a block, and the audit sees that allocated. */
static int note_variables(struct dl_phdr_info *object, size_t size, void *ending)
{
	(void)size;
	for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
		if (part->p_type != PT_TLS || !object->dlpi_tls_data || is_own_object(object))
			continue;
		if (ending)
			records_end(object->dlpi_tls_data);
		else
			add((struct record){object->dlpi_tls_data, part->p_memsz, site_of_file(object),
			                    .kind = THREAD_VARIABLES});
	}
	return 0;
}

static void forget_thread(void *ending)
{
	dl_iterate_phdr(note_variables, ending);
}

static void know_thread(void)
{
	is_known = true;
	if (pthread_setspecific(exit_key, &is_known))
		incomplete = true;
	else
		dl_iterate_phdr(note_variables, NULL);
}

static void note_block(void *block, size_t size, enum record_kind kind)
{
	/* What the unwinder and the loader allocate on the way is not the program's. */
	if (recording)
		return;
	recording = true;

	int saved = errno;

	if (!is_known)
		know_thread();
	add((struct record){block, size, site_here(), .kind = kind});
	errno = saved;
	recording = false;
}

static void note_host_block(void *block, size_t size)
{
	note_block(block, size, xpfo_current() ? HOST_BLOCK_FROM_INSIDE : HOST_BLOCK);
}

static void note_tenant_block(void *block, size_t size)
{
	note_block(block, size, TENANT_BLOCK);
}

static const char *site_of(const void *addr)
{
	struct record record;

	return records_try_to_find(addr, &record) ? record.site->text : NULL;
}

static void start_once(void)
{
	static const struct observer of_host = {note_host_block, records_end, site_of};
	static const struct observer of_tenants = {note_tenant_block, records_end, site_of};

	if ((start_error = pthread_key_create(&exit_key, forget_thread)) ||
	    (start_error = pthread_atfork(records_lock, records_unlock, records_unlock)))
		return;
	sites_init();
	host_observe(&of_host);
	xpfo_private_observe(&of_tenants);
	started = true;
}

int xpfo_audit_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start_once);
	return started ? 0 : xpfo_private_fail(start_error, "the audit gets no thread-specific key or fork handler");
}

int watch_check(void)
{
	if (!started)
		return xpfo_private_fail(EPERM, "the audit has not been started");
	know_thread();
	return incomplete ? xpfo_private_fail(ENOMEM, "the audit has had no memory for some of its records") : 0;
}
