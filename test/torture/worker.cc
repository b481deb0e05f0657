// SPDX-License-Identifier: MIT
// What each thread does. Any tenant may be retired or destroyed by another thread at any moment.
#include "fuzz/audit.h"
#include "fuzz/request.h"
#include "support/probe.h"
#include "support/process.h"
#include "torture.h"

#include <cerrno>
#include <sys/wait.h>
#include <thread>
#include <utility>
#include <vector>

namespace
{

#if defined(__SANITIZE_THREAD__)
constexpr bool can_start_threads_after_fork = false;
#elif defined(__has_feature)
constexpr bool can_start_threads_after_fork = !__has_feature(thread_sanitizer);
#else
constexpr bool can_start_threads_after_fork = true;
#endif

// A stamp is a tenant's number above a serial number. Pages on their way between owners carry the number 0.
constexpr unsigned serial_bits = 16;

thread_local uint64_t random_state = 1;

unsigned number_of(const xpfo_tenant *tenant)
{
	return reinterpret_cast<uintptr_t>(xpfo_tenant_user(tenant));
}

Stamp new_stamp(const xpfo_tenant *tenant)
{
	static std::atomic<unsigned> serial;
	return number_of(tenant) << serial_bits | (serial.fetch_add(1, std::memory_order_relaxed) % 0xffff + 1);
}

// False if the tenant is going or gone. Any other error is a bug.
bool lives(int result, int line = __builtin_LINE())
{
	CHECK(result == 0 || result == -ESTALE || result == -ECANCELED, "line %d got %d: %s", line, result,
	      xpfo_last_error());
	return result == 0;
}

void check_fresh(Stamp word)
{
	CHECK(word == 0, "LEAK in new memory: it holds stamp %#x", word);
}

Stamp &word_at(void *addr)
{
	return *static_cast<Stamp *>(addr);
}

class Worker
{
public:
	explicit Worker(Stage &shared) : stage(shared) {}
	void step();

private:
	xpfo_tenant *pick_tenant();
	Board read_board();
	void post(const void *view, Stamp stamp, bool synced);
	void probe(const Secret &secret);
	void probe_board();

	void use_heap();
	void lose_cache();
	void use_pages();
	void give_secrets();
	void pass_parcel();
	void use_window();
	void protect();
	void call();
	void replace_tenant();
	void fork_and_probe();

	Stage &stage;
	xpfo_tenant *tenant = nullptr; // referenced for the length of a step
	bool has_window = false;       // on that tenant, which counts as being inside
};

xpfo_tenant *Worker::pick_tenant()
{
	const std::lock_guard guard(stage.lock);
	return xpfo_tenant_ref(stage.tenants[random_below(stage.tenants.size())]);
}

Board Worker::read_board()
{
	const std::lock_guard guard(stage.lock);
	return stage.board;
}

void Worker::post(const void *view, Stamp stamp, bool synced)
{
	const xpfo_exposure exposure = xpfo_policy_exposure(stage.opts.policy);
	const bool hidden = exposure == XPFO_EXPOSURE_NONE || (exposure == XPFO_EXPOSURE_DEADLINE && synced);
	const Secret secret = {static_cast<const char *>(view),
	                       hidden ? static_cast<char *>(xpfo_host_address(view)) : nullptr, stamp};
	probe(secret);
	const std::lock_guard guard(stage.lock);
	stage.board[random_below(stage.board.size())] = secret;
}

void Worker::probe(const Secret &secret)
{
	const xpfo_tenant *admitted = has_window ? tenant : xpfo_current();
	const unsigned mine = number_of(admitted);
	// Without keys, a thread outside all tenants can reach whichever is open.
	const bool shut_out = stage.opts.isolation == XPFO_ISOLATE_THREADS ||
	                      (stage.opts.isolation == XPFO_ISOLATE_TENANTS && admitted);
	CHECK(!secret.host || !kernel_sees(secret.host, secret.stamp), "LEAK in the host view: stamp %#x",
	      secret.stamp);
	CHECK(!shut_out || secret.stamp >> serial_bits == mine || !kernel_sees(secret.view, secret.stamp),
	      "LEAK in a tenant view: tenant %#x sees stamp %#x", mine, secret.stamp);
	stage.probes.fetch_add(1, std::memory_order_relaxed);
}

void Worker::probe_board()
{
	const Board board = read_board();
	for (size_t i = random_below(4); i < board.size(); i += 4)
		if (board[i].stamp)
			probe(board[i]);
}

// One block is freed from outside, which races with the threads inside.
void Worker::use_heap()
{
	if (!lives(xpfo_enter(tenant)))
		return;
	std::vector<std::pair<void *, Stamp>> blocks(1 + random_below(12));
	for (auto &[block, stamp] : blocks) {
		block = xpfo_malloc(size_t{8} << random_below(15));
		CHECK(block, "%s", xpfo_last_error());
		// The tenant may find its own old stamps, and those of parcels that it had.
		if (const unsigned number = word_at(block) >> serial_bits; number && number != number_of(tenant))
			check_fresh(word_at(block));
		word_at(block) = stamp = new_stamp(tenant);
	}
	post(blocks[0].first, blocks[0].second, false);
	probe_board();
	for (const auto &[block, stamp] : blocks) {
		CHECK(word_at(block) == stamp, "a block has two users");
		if (block != blocks[0].first)
			xpfo_free(block);
	}
	audit(tenant);
	xpfo_leave();
	lives(xpfo_tenant_free(tenant, blocks[0].first));
}

// A second thread trims the heap, and so takes this thread's cache whenever it idles or is between two calls.
void Worker::lose_cache()
{
	if (!lives(xpfo_enter(tenant)))
		return;
	std::atomic<bool> trimming = true;
	std::thread trimmer([&] {
		for (int i = 0; i < 6; i++)
			lives(xpfo_tenant_trim(tenant));
		trimming = false;
	});
	std::array<std::pair<void *, Stamp>, 16> blocks = {};
	while (trimming) {
		auto &[block, stamp] = blocks[random_below(blocks.size())];
		CHECK(!block || word_at(block) == stamp, "a block has two users, or was trimmed away");
		xpfo_free(block);
		block = xpfo_malloc(size_t{16} << random_below(6));
		CHECK(block, "%s", xpfo_last_error());
		word_at(block) = stamp = new_stamp(tenant);
		if (random_below(32) == 0)
			usleep(random_below(100));
	}
	trimmer.join();
	for (const auto &[block, stamp] : blocks)
		xpfo_free(block);
	xpfo_leave();
}

void Worker::use_pages()
{
	const size_t len = (random_below(16) ? 1 + random_below(4) : 40) * page;
	void *pages = nullptr;
	if (!lives(xpfo_pages_alloc(tenant, len, &pages)) || !lives(xpfo_enter(tenant)))
		return;
	const Stamp stamp = new_stamp(tenant);
	for (size_t at = 0; at < len; at += page)
		check_fresh(std::exchange(word_at(static_cast<char *>(pages) + at), stamp));
	post(pages, stamp, xpfo_sync(stage.pool) == 0);
	probe_board();
	xpfo_leave();
	// The rest go with the tenant.
	if (random_below(4))
		lives(xpfo_pages_free(tenant, pages, len));
}

// Gives every other page in a burst, which fills a deferred queue while other threads drain it.
void Worker::give_secrets()
{
	const size_t count = 2 + random_below(7);
	void *out = nullptr;
	CHECK(xpfo_host_alloc(stage.pool, 2 * count * page, &out) == 0, "%s", xpfo_last_error());
	char *host = static_cast<char *>(out);

	std::vector<std::pair<void *, Stamp>> gifts;
	for (char *at = host; at < host + 2 * count * page; at += 2 * page) {
		const Stamp stamp = new_stamp(tenant);
		check_fresh(std::exchange(word_at(at), stamp));
		if (lives(xpfo_give(tenant, at, page, &out)))
			gifts.emplace_back(out, stamp);
		else
			lives(xpfo_host_free(stage.pool, at, page));
	}
	lives(xpfo_sync(stage.pool));
	for (const auto &[view, stamp] : gifts) {
		post(view, stamp, true);
		lives(xpfo_pages_free(tenant, view, page));
	}
	for (size_t i = 0; i < count; i++)
		lives(xpfo_host_free(stage.pool, host + (2 * i + 1) * page, page));
}

// A page goes from tenant to tenant by way of the host. A late revocation would close it under this thread.
void Worker::pass_parcel()
{
	const Stamp stamp = new_stamp(nullptr);
	void *view = nullptr, *host = nullptr;
	if (!lives(xpfo_pages_alloc(tenant, page, &view)) || !lives(xpfo_copy_to(tenant, view, &stamp, sizeof(stamp))))
		return;
	while (lives(xpfo_take(tenant, view, page, &host))) {
		probe_board();
		CHECK(kernel_sees(host, stamp), "a taken page is closed or has changed");
		xpfo_tenant_unref(std::exchange(tenant, pick_tenant()));
		if (random_below(3) == 0 || !lives(xpfo_give(tenant, host, page, &view))) {
			lives(xpfo_host_free(stage.pool, host, page));
			return;
		}
	}
}

// A second thread shares the window, and exits without closing it.
void Worker::use_window()
{
	void *view = nullptr, *window = nullptr;
	if (!lives(xpfo_pages_alloc(tenant, 2 * page, &view)) || !lives(xpfo_kmap(tenant, view, 2 * page, &window)))
		return;
	const Stamp stamp = new_stamp(nullptr);
	check_fresh(std::exchange(word_at(window), stamp));
	has_window = true;
	probe_board();
	has_window = false;
	std::thread sharer([this, view, stamp, pages = 1 + random_below(2)] {
		void *shared = nullptr;
		if (lives(xpfo_kmap(tenant, view, pages * page, &shared)))
			CHECK(kernel_sees(shared, stamp), "a window closed under a thread that holds it");
	});
	CHECK(kernel_sees(window, stamp), "a window closed under a thread that holds it");
	lives(xpfo_kunmap(tenant, view, 2 * page));
	sharer.join();
	CHECK(xpfo_policy_exposure(stage.opts.policy) == XPFO_EXPOSURE_UNBOUNDED || !kernel_sees(window, stamp),
	      "LEAK in the host view: a window stays open");
	lives(xpfo_pages_free(tenant, view, 2 * page));
}

void Worker::protect()
{
	void *view = nullptr;
	if (!lives(xpfo_pages_alloc(tenant, page, &view)) || !lives(xpfo_write_protect(tenant, view, page)) ||
	    !lives(xpfo_enter(tenant)))
		return;
	probe_board();
	CHECK(kernel_sees(view, 0) && !kernel_can_write(view), "a write-protected page has the wrong rights");
	if (random_below(2) && lives(xpfo_write_unprotect(tenant, view, page)))
		word_at(view) = new_stamp(tenant);
	xpfo_leave();
	lives(xpfo_pages_free(tenant, view, page));
}

// A secret lies on the call's stack while other tenants run. Now and then the call is abandoned.
void Worker::call()
{
	struct Call {
		Worker *worker;
		Request request;
	} state = {this, {}};
	if (random_below(8) == 0)
		state.request.ending = static_cast<xpfo_fault_kind>(XPFO_FAULT_MISUSE + random_below(3));
	const auto run = [](void *arg) __attribute__((no_sanitize("address"))) {
		auto &[worker, request] = *static_cast<Call *>(arg);
		const Stamp stamp = new_stamp(worker->tenant);
		volatile Stamp local = stamp;
		worker->post(const_cast<Stamp *>(&local), stamp, false);
		CHECK(xpfo_outside([](void *) { usleep(random_below(50)); }, nullptr, 0) == 0, "%s", xpfo_last_error());
		worker->probe_board();
		CHECK(local == stamp, "a stack has two users");
		serve(&request);
	};
	const xpfo_call_opts opts = {sizeof(opts), XPFO_CALL_CONTAIN_ALL, random_below(2) * 600'000'000'000ULL, 0};
	xpfo_fault fault = {};
	const int result = xpfo_call_with(tenant, &opts, run, &state, &fault);
	if (result == -EFAULT || lives(result))
		CHECK(fault.kind == state.request.ending && state.request.cleaned == !!result, "%s", fault.message);
}

void Worker::replace_tenant()
{
	xpfo_tenant *old = make_tenant(stage.pool);
	{
		const std::lock_guard guard(stage.lock);
		std::swap(old, stage.tenants[random_below(stage.tenants.size())]);
	}
	// An idle tenant goes at once, under the feet of threads that are about to use it.
	const int result = xpfo_tenant_destroy(old);
	CHECK(result == 0 ||
	              (result == -EBUSY && xpfo_tenant_retire(old, XPFO_FOREVER) == 0 && xpfo_tenant_destroy(old) == 0),
	      "%s", xpfo_last_error());
}

// The child sees nothing, even of the tenant that its parent is inside, and can start afresh.
void Worker::fork_and_probe()
{
	const Board board = read_board();
	if (random_below(2))
		lives(xpfo_enter(tenant));
	const pid_t child = fork();
	if (child == 0) {
		alarm(60);
		for (const Secret &secret : board)
			CHECK(!kernel_sees(secret.view, secret.stamp) && !kernel_sees(secret.host, secret.stamp),
			      "LEAK in a child: stamp %#x", secret.stamp);
		CHECK(!xpfo_current() && xpfo_enter(tenant) == -ESTALE, "a child can use an inherited tenant");
		xpfo_pool *pool = nullptr;
		if (can_start_threads_after_fork) {
			CHECK(xpfo_pool_create(&stage.opts, &pool) == 0 && xpfo_enter(make_tenant(pool)) == 0 &&
			              xpfo_malloc(1),
			      "in a child: %s", xpfo_last_error());
			xpfo_leave();
		}
		_exit(xpfo_pool_destroy(pool));
	}
	xpfo_leave();
	int status = 0;
	CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0, "a child's wait status is %d", status);
	stage.forks++;
}

void Worker::step()
{
	tenant = pick_tenant();
	const unsigned roll = random_below(100);
	if (roll < 6)
		call();
	else if (roll < 18)
		use_heap();
	else if (roll < 22)
		lose_cache();
	else if (roll < 35)
		use_pages();
	else if (roll < 50)
		give_secrets();
	else if (roll < 65)
		pass_parcel();
	else if (roll < 72)
		use_window();
	else if (roll < 82)
		protect();
	else if (roll < 87)
		probe_board();
	else if (roll < 91)
		lives(xpfo_tenant_trim(tenant));
	else if (roll < 93)
		lives(xpfo_tenant_set_hot(tenant, random_below(2)));
	else if (roll < 99)
		replace_tenant();
	else
		fork_and_probe();
	xpfo_tenant_unref(tenant);
}

} // namespace

unsigned random_below(unsigned limit)
{
	random_state = random_state * 6364136223846793005 + 1442695040888963407;
	return (random_state >> 33) % limit;
}

xpfo_tenant *make_tenant(xpfo_pool *pool)
{
	static std::atomic<uintptr_t> made;
	xpfo_tenant_opts opts = {};
	opts.size = sizeof(opts);
	opts.user = reinterpret_cast<void *>(made++ % 0xffff + 1);
	opts.flags = random_below(4) ? 0 : XPFO_TENANT_WIPE;
	xpfo_tenant *tenant = nullptr;
	CHECK(xpfo_tenant_create(pool, &opts, &tenant) == 0, "%s", xpfo_last_error());
	return tenant;
}

void work(Stage &stage, unsigned seed)
{
	random_state = seed;
	for (Worker worker(stage); !stage.over; stage.steps.fetch_add(1, std::memory_order_relaxed)) {
		worker.step();
		if (!stage.pausing)
			continue;
		for (stage.paused++; stage.pausing;)
			usleep(100);
		stage.paused--;
	}
}
