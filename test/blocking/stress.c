/* SPDX-License-Identifier: MIT */
/* Threads that take locks and wait at random, in several tenants and in none. XPFO_TEST_SEED picks the run. */
#include "cases.h"

#define TENANTS 3
#define THREADS 9
#define CALLS 60
#define STEPS 12

/* Each tenant has one, and so has the host. */
struct shared {
	pthread_mutex_t mutex;
	pthread_rwlock_t rwlock;
	pthread_cond_t freed;
	sem_t sem;
	bool taken;
	long counts[4];
	atomic_long expected[4];
};

static struct shared host, *rooms[TENANTS];
static struct xpfo_tenant *tenants[TENANTS];

struct worker {
	pthread_t thread;
	unsigned seed;
	int ends[2];
	struct shared *room; /* of the tenant that it is in */
};

static unsigned pick(struct worker *worker, unsigned choices)
{
	return (unsigned)rand_r(&worker->seed) % choices;
}

static void *echo(void *arg)
{
	int fd = ((struct worker *)arg)->ends[1];
	char data[64];

	for (ssize_t got; (got = read(fd, data, sizeof(data))) > 0;)
		EXPECT(write(fd, data, got) == got);
	return NULL;
}

static void maybe_wait(struct worker *worker)
{
	unsigned sent[40] = {[0] = worker->seed, [39] = ~worker->seed}, got[40];

	switch (pick(worker, 5)) {
	case 0:
		EXPECT(!usleep(1 + pick(worker, 50)));
		break;
	case 1:
		EXPECT(write(worker->ends[0], sent, sizeof(sent)) == sizeof(sent));
		EXPECT(pick(worker, 2) || poll(&(struct pollfd){worker->ends[0], POLLIN, 0}, 1, -1) == 1);
		EXPECT(recv(worker->ends[0], got, sizeof(got), MSG_WAITALL) == sizeof(got));
		EXPECT(!memcmp(sent, got, sizeof(got)));
		break;
	case 2:
		EXPECT(!sched_yield());
		break;
	default:
		break;
	}
}

/* An update is lost if two threads get here at once. */
static void count(struct worker *worker, struct shared *shared, unsigned which)
{
	long before = shared->counts[which];

	maybe_wait(worker);
	shared->counts[which] = before + 1;
	shared->expected[which]++;
}

static void use_rwlock(struct worker *worker, struct shared *shared)
{
	if (pick(worker, 2)) {
		EXPECT(!pthread_rwlock_wrlock(&shared->rwlock));
		count(worker, shared, 1);
	} else {
		EXPECT(!pthread_rwlock_rdlock(&shared->rwlock));

		long before = shared->counts[1];

		maybe_wait(worker);
		EXPECT(shared->counts[1] == before);
	}
	EXPECT(!pthread_rwlock_unlock(&shared->rwlock));
}

static void use_condition(struct worker *worker, struct shared *shared)
{
	EXPECT(!pthread_mutex_lock(&shared->mutex));
	while (shared->taken)
		EXPECT(!pthread_cond_wait(&shared->freed, &shared->mutex));
	shared->taken = true;
	EXPECT(!pthread_mutex_unlock(&shared->mutex));
	count(worker, shared, 2);
	EXPECT(!pthread_mutex_lock(&shared->mutex));
	shared->taken = false;
	EXPECT(!pthread_mutex_unlock(&shared->mutex));
	EXPECT(!(pick(worker, 4) ? pthread_cond_signal : pthread_cond_broadcast)(&shared->freed));
}

static void take_steps(void *arg)
{
	struct worker *worker = arg;

	for (int step = 0; step < STEPS; step++) {
		struct shared *shared = pick(worker, 3) ? worker->room : &host;

		switch (pick(worker, 4)) {
		case 0:
			EXPECT(!pthread_mutex_lock(&shared->mutex));
			count(worker, shared, 0);
			EXPECT(!pthread_mutex_unlock(&shared->mutex));
			break;
		case 1:
			use_rwlock(worker, shared);
			break;
		case 2:
			use_condition(worker, shared);
			break;
		default:
			EXPECT(!sem_wait(&shared->sem));
			count(worker, shared, 3);
			EXPECT(!sem_post(&shared->sem));
		}
	}
}

static void *work(void *arg)
{
	struct worker *worker = arg;

	EXPECT(!socketpair(AF_UNIX, SOCK_STREAM, 0, worker->ends));

	pthread_t backend = start_thread(echo, worker);

	for (int call = 0; call < CALLS; call++) {
		unsigned where = pick(worker, TENANTS + 1);

		worker->room = where < TENANTS ? rooms[where] : &host;
		if (where < TENANTS)
			EXPECT(!xpfo_call(tenants[where], take_steps, worker, NULL));
		else
			take_steps(worker);
	}
	EXPECT(!close(worker->ends[0]));
	join(backend);
	return NULL;
}

static void set_up(void *room)
{
	struct shared *shared = room ? (*(struct shared **)room = private_memory(sizeof(*shared))) : &host;

	EXPECT(!pthread_mutex_init(&shared->mutex, NULL) && !pthread_rwlock_init(&shared->rwlock, NULL));
	EXPECT(!pthread_cond_init(&shared->freed, NULL) && !sem_init(&shared->sem, 0, 1));
}

static void check(void *arg)
{
	struct shared *shared = arg;

	for (int i = 0; i < 4; i++)
		EXPECT(shared->counts[i] && shared->counts[i] == shared->expected[i]);
}

LIBRARY_CASE(survives_stress)
{
	const char *given = getenv("XPFO_TEST_SEED");
	unsigned seed = given ? strtoul(given, NULL, 0) : 1;
	struct worker workers[THREADS];

	set_up(NULL);
	for (int i = 0; i < TENANTS; i++)
		EXPECT(!xpfo_call(tenants[i] = make_tenant(), set_up, &rooms[i], NULL));
	for (int i = 0; i < THREADS; i++) {
		workers[i].seed = seed * THREADS + i;
		workers[i].thread = start_thread(work, &workers[i]);
	}
	for (int i = 0; i < THREADS; i++)
		join(workers[i].thread);
	check(&host);
	for (int i = 0; i < TENANTS; i++)
		EXPECT(!xpfo_call(tenants[i], check, rooms[i], NULL));
}
