/* SPDX-License-Identifier: MIT */
/* Runs Lua scripts in separate tenants, then shows one over-read with and without libxpfo. */
#include <err.h>
#include <getopt.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xpfo/fault.h>

#include "script.h"

#define ALICE SCRIPTS_DIR "/alice.lua"
#define BOB SCRIPTS_DIR "/bob.lua"

static const char usage[] = "Usage: demo [SCRIPT.lua...]\n"
			    "Runs each script in a tenant of its own, with 1 GiB and 10 s of CPU time, and calls its\n"
			    "handle(query) if it has one. Then shows one over-read, on malloc and on libxpfo.\n";

static void check(int error)
{
	if (error)
		errx(1, "%s", xpfo_last_error());
}

static struct script describe(const char *path, struct xpfo_pool *pool)
{
	return (struct script){
		.name = basename(path),
		.path = path,
		.pool = pool,
		.max_bytes = 1 << 30,
		.max_output = SIZE_MAX,
		.limit_ms = 10000,
	};
}

static void show(const char *label, struct text text)
{
	printf("  %s: ", label);
	fwrite(text.data, 1, text.len, stdout);
	if (!text.len || text.data[text.len - 1] != '\n')
		putchar('\n');
}

struct request {
	struct script *script;
	const char *label;
	const struct text *target; /* of an over-read, or NULL for an ordinary request */
	bool ok;
};

/* The reply lies in the tenant's heap, so it is shown before the call ends. */
static void answer(void *arg)
{
	struct request *request = arg;
	struct text reply;

	request->ok = request->target ? script_overread(request->script, *request->target, &reply)
	                              : script_handle(request->script, "", &reply);
	if (request->ok)
		show(request->label, reply);
}

static bool serve(struct script *script, const char *label, const struct text *target)
{
	struct request request = {.script = script, .label = label, .target = target};

	if (script->tenant)
		check(xpfo_call(script->tenant, answer, &request, NULL));
	else
		answer(&request);
	return request.ok;
}

static bool run_script(struct script *script)
{
	struct xpfo_tenant_stats stats = {.size = sizeof(stats)};

	printf("%s\n", script->name);
	if (!script_start(script) || (script->has_handler && !serve(script, "handle() returned", NULL))) {
		printf("  failed: %s\n", script->error);
		return false;
	}
	check(xpfo_tenant_get_stats(script->tenant, &stats));
	printf("  its heap, closed again, holds %zu KiB at %p\n", stats.heap_bytes >> 10, (void *)script->lua);
	return true;
}

/* All the interpreters are alive at once. One that fails does not stop the rest. */
static bool run_scripts(struct xpfo_pool *pool, char **paths, int count)
{
	struct script *scripts = calloc(count, sizeof(*scripts));
	bool ok = true;

	if (!scripts)
		err(1, "calloc");
	for (int i = 0; i < count; i++) {
		scripts[i] = describe(paths[i], pool);
		ok &= run_script(&scripts[i]);
	}
	for (int i = 0; i < count; i++)
		script_stop(&scripts[i]);
	free(scripts);
	return ok;
}

/* Returns whether Bob got Alice's secret. */
static bool overread(struct xpfo_pool *pool)
{
	struct script alice = describe(ALICE, pool), bob = describe(BOB, pool);

	if (!script_start(&alice) || !script_start(&bob))
		errx(1, "%s%s", alice.error, bob.error);
	bool leaked = serve(&bob, "LEAKED", &alice.secret);
	if (!leaked)
		printf("  STOPPED: %s\n", bob.error);

	if (!leaked && !serve(&alice, "alice.lua is still served", NULL))
		errx(1, "%s", alice.error);
	script_stop(&alice);
	script_stop(&bob);
	return leaked;
}

int main(int argc, char **argv)
{
	static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};
	char *own[] = {ALICE, BOB, SCRIPTS_DIR "/primes.lua"};
	struct xpfo_pool *pool;

	int option = getopt_long(argc, argv, "h", options, NULL);
	if (option != -1) {
		fputs(usage, option == 'h' ? stdout : stderr);
		return option == 'h' ? 0 : 2;
	}
	check(xpfo_pool_create(NULL, &pool));

	puts("== Each script runs in a tenant of its own ==");
	bool ok = optind < argc ? run_scripts(pool, argv + optind, argc - optind)
	                        : run_scripts(pool, own, sizeof(own) / sizeof(*own));

	puts("\n== Serving bob.lua, a bug reads past the end of a string, as far as alice.lua's secret ==");
	puts("with plain malloc");
	ok &= overread(NULL);
	puts("with libxpfo");
	ok &= !overread(pool);

	check(xpfo_pool_destroy(pool));
	return !ok;
}
