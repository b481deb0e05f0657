/* SPDX-License-Identifier: MIT */
/* SQLite takes one allocator for the process. With the hooks, each in-memory database lives in its own tenant. */
#include "example.h"

#include <sqlite3.h>
#include <xpfo/hooks.h>

static void *sql_malloc(int size)
{
	return xpfo_hook_malloc((size_t)size);
}

static void *sql_realloc(void *ptr, int size)
{
	return xpfo_hook_realloc(ptr, (size_t)size);
}

static int sql_size(void *ptr)
{
	return (int)xpfo_hook_usable_size(ptr);
}

static int sql_roundup(int size)
{
	return (size + 7) & ~7;
}

static int sql_init(void *unused)
{
	(void)unused;
	return SQLITE_OK;
}

/* Runs outside any tenant, so that SQLite's global tables are the host's. */
static bool set_up_sqlite(void)
{
	static const sqlite3_mem_methods hooks = {
		.xMalloc = sql_malloc,
		.xFree = xpfo_hook_free,
		.xRealloc = sql_realloc,
		.xSize = sql_size,
		.xRoundup = sql_roundup,
		.xInit = sql_init,
	};

	/* This build option links the pages of all connections into one list. */
	if (sqlite3_compileoption_used("ENABLE_MEMORY_MANAGEMENT"))
		return false;
	/* The statistics take a global lock in each allocation, which a guarded call could leave locked. */
	return sqlite3_config(SQLITE_CONFIG_MALLOC, &hooks) == SQLITE_OK &&
	       sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0) == SQLITE_OK && sqlite3_initialize() == SQLITE_OK;
}

/* SQLite links all open files into one list, so a tenant must open none. Temporary tables stay in memory too. */
static int refuse_files(void *unused, int action, const char *name, const char *value, const char *db, const char *view)
{
	(void)unused, (void)db, (void)view;
	if (action == SQLITE_ATTACH)
		return name && !*name ? SQLITE_OK : SQLITE_DENY; /* VACUUM attaches a nameless temporary database */
	if (action == SQLITE_PRAGMA && value && sqlite3_strnicmp(name, "temp_store", 10) == 0)
		return SQLITE_DENY;
	return SQLITE_OK;
}

struct client {
	struct xpfo_tenant *tenant;
	sqlite3 *db;
	const char *sql;
	int status;
	char answer[64];
};

static void open_inside(void *arg)
{
	struct client *client = arg;
	int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_PRIVATECACHE;

	client->status = sqlite3_open_v2(":memory:", &client->db, flags, NULL);
	if (client->status == SQLITE_OK)
		client->status = sqlite3_exec(client->db, "PRAGMA temp_store = MEMORY", NULL, NULL, NULL);
	if (client->status == SQLITE_OK)
		client->status = sqlite3_set_authorizer(client->db, refuse_files, NULL);
}

static bool open_database(struct client *client)
{
	must_call(client->tenant, open_inside, client);
	return client->status == SQLITE_OK;
}

static void close_inside(void *arg)
{
	struct client *client = arg;

	client->status = sqlite3_close(client->db);
}

static bool close_database(struct client *client)
{
	must_call(client->tenant, close_inside, client);
	return client->status == SQLITE_OK;
}

/* Results are tenant memory: copy them out before the call ends. */
static int keep_answer(void *arg, int columns, char **values, char **names)
{
	struct client *client = arg;

	(void)columns, (void)names;
	snprintf(client->answer, sizeof(client->answer), "%s", values[0] ? values[0] : "NULL");
	return 0;
}

static void run_inside(void *arg)
{
	struct client *client = arg;

	client->status = sqlite3_exec(client->db, client->sql, keep_answer, client, NULL);
}

static int run(struct client *client, const char *sql)
{
	client->sql = sql;
	must_call(client->tenant, run_inside, client);
	return client->status;
}

static bool answers(struct client *client, const char *sql, const char *expected)
{
	return run(client, sql) == SQLITE_OK && strcmp(client->answer, expected) == 0;
}

int main(void)
{
	const char *fill = "CREATE TABLE log(n, noise);"
			   "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 4000)"
			   "INSERT INTO log SELECT n, randomblob(1000) FROM c";
	struct xpfo_pool *pool;

	claim(set_up_sqlite(), "SQLite allocates through the hooks");
	must(xpfo_pool_create(NULL, &pool));
	struct client alice = {.tenant = new_tenant(pool, "alice", 0)};
	struct client bob = {.tenant = new_tenant(pool, "bob", 2 << 20)};

	claim(open_database(&alice) && open_database(&bob), "two tenants each open a database");
	claim(xpfo_owner(alice.db) == alice.tenant && xpfo_owner(bob.db) == bob.tenant, "each is in its tenant");
	claim(run(&alice, "CREATE TABLE secrets(s); INSERT INTO secrets VALUES('red')") == SQLITE_OK &&
	              run(&bob, "CREATE TABLE secrets(s); INSERT INTO secrets VALUES('blue')") == SQLITE_OK &&
	              answers(&alice, "SELECT s FROM secrets", "red") && answers(&bob, "SELECT s FROM secrets", "blue"),
	      "each reads its own rows");

	claim(run(&bob, fill) == SQLITE_NOMEM && answers(&bob, "SELECT s FROM secrets", "blue"),
	      "a tenant at its cap gets SQLITE_NOMEM and keeps its rows");
	claim(run(&alice, fill) == SQLITE_OK && heap_bytes(alice.tenant) > 4000000 &&
	              answers(&alice, "CREATE INDEX sorted ON log(noise); VACUUM; SELECT sum(n) FROM log", "8002000"),
	      "the other stores, sorts and vacuums 4 MB in its own heap");
	claim(run(&alice, "ATTACH 'file.db' AS f") == SQLITE_AUTH &&
	              run(&alice, "VACUUM INTO 'file.db'") == SQLITE_AUTH &&
	              run(&alice, "PRAGMA temp_store = FILE") == SQLITE_AUTH,
	      "files are refused");

	claim(close_database(&alice) && close_database(&bob) && heap_bytes(alice.tenant) + heap_bytes(bob.tenant) == 0,
	      "SQLite left nothing behind");
	must(xpfo_pool_destroy(pool));
	return sqlite3_shutdown();
}
