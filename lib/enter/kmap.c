/* SPDX-License-Identifier: MIT */
/*
 * Counted windows on a tenant's frames in the host view.
 *
 * A count goes to or from zero only under the tenant's lock, along with the change of mappings. Any other step is a
 * compare-and-swap. Windows are reused and never freed while the handle lives, so the list is walked with no lock.
 */
#include "enter/kmap.h"

#include "enter/thread.h"
#include "os/spare.h"
#include "os/tools.h"
#include "pages/hold.h"
#include "util/memory.h"

/* Closes what no other window covers. The window's count is 0. */
static void close_window(struct xpfo_tenant *tenant, const struct window *window)
{
	for (size_t done = 0, step; done < window->len; done += step) {
		const char *addr = window->addr + done;

		if ((step = windows_gap(tenant, addr, window->len - done)))
			run_hide(run_part(window->run, done >> page_shift, step >> page_shift), tenant->entry.key);
		else
			for (const struct window *other = tenant->mapped.windows; other; other = other->next)
				step = max(step, window_covers(other, addr));
	}
	tools_defined(window->addr, window->len);
	os_spares_release(1);
}

/* Adds 1 or -1 to a count that is above floor. */
static bool step_count(struct window *window, unsigned floor, int step)
{
	unsigned count = load_relaxed(&window->count);

	while (count > floor)
		if (atomic_compare_exchange_weak(&window->count, &count, count + step))
			return true;
	return false;
}

static void put_window(struct xpfo_tenant *tenant, struct window *window)
{
	if (step_count(window, 1, -1))
		return;
	pthread_mutex_lock(&tenant->lock);
	if (atomic_fetch_sub(&window->count, 1) == 1) {
		close_window(tenant, window);
		tenant->mapped.open_windows--;
		hold_unblocked(tenant);
	}
	tenant_unlock(tenant);
}

static bool is_on(const struct window *window, const void *addr, size_t len)
{
	return load_relaxed(&window->addr) == addr && load_relaxed(&window->len) == len;
}

/* Counts the caller into an open window on the range, which has perhaps just been reused for another. */
static struct window *share_window(struct xpfo_tenant *tenant, const void *addr, size_t len)
{
	struct window *window = tenant->mapped.windows;

	while (window && !(is_on(window, addr, len) && step_count(window, 0, 1)))
		window = window->next;
	return window;
}

static int idle_window(struct xpfo_tenant *tenant, struct window **out)
{
	struct window *window = tenant->mapped.windows;

	if (tenant->mapped.open_windows == XPFO_KMAP_MAX)
		return fail(ENOMEM, "the tenant has XPFO_KMAP_MAX windows");
	while (window && window->count)
		window = window->next;
	if (!window) {
		if (!(window = own_calloc(1, sizeof(*window))))
			return fail_no_memory();
		window->next = tenant->mapped.windows;
		tenant->mapped.windows = window;
	}
	*out = window;
	return 0;
}

static int open_window(struct xpfo_tenant *tenant, void *addr, size_t len, struct window **out)
{
	struct window *window;
	struct piece piece;

	if ((*out = share_window(tenant, addr, len)))
		return 0;
	if (!piece_find(tenant, addr, len, PAGE_OWNED, &piece))
		return fail(EINVAL, "the tenant does not own the whole range");

	/* The window may merge with open neighbours, and closing it must not fail. */
	int err = idle_window(tenant, &window);

	if (err || (err = os_spares_reserve(1)))
		return err;
	store_relaxed(&window->addr, addr);
	store_relaxed(&window->len, len);
	window->run = piece.run;
	if ((err = flush_show(&tenant->pool->flush, piece.run, tenant->entry.key))) {
		close_window(tenant, window);
		return err;
	}
	tools_defined(run_host(window->run), len);
	/* Pairs with step_count(): whoever shares the window sees its range, and finds it open. */
	store_release(&window->count, 1);
	tenant->mapped.open_windows++;
	*out = window;
	return 0;
}

static int get_window(struct xpfo_tenant *tenant, void *addr, size_t len, struct window **out)
{
	if ((*out = share_window(tenant, addr, len))) {
		if (likely(is_on(*out, addr, len)))
			return 0;
		put_window(tenant, *out);
	}
	pthread_mutex_lock(&tenant->lock);

	int err = open_window(tenant, addr, len, out);

	tenant_unlock(tenant);
	return err;
}

static int make_room_for_map(void)
{
	if (self.map_count < self.map_room)
		return 0;

	size_t room = max(16, 2 * (size_t)self.map_room);
	struct window **maps = (struct window **)own_resize((void *)self.maps, room, sizeof(*maps));

	if (!maps)
		return fail_no_memory();
	self.maps = maps;
	self.map_room = room;
	return 0;
}

int xpfo_kmap(struct xpfo_tenant *tenant, void *addr, size_t len, void **out)
{
	struct window *window;
	int err = out ? tenant_check(tenant) : fail_null();

	if (err || (err = check_pages(addr, len)) || (err = thread_admit(tenant, XPFO_FOREVER)))
		return err;
	if ((err = make_room_for_map()) || (err = get_window(tenant, addr, len, &window))) {
		thread_depart();
		return err;
	}
	self.maps[self.map_count++] = window;
	*out = run_host(window->run);
	return 0;
}

static void unmap(unsigned index)
{
	put_window(self.admitted, self.maps[index]);
	for (self.map_count--; index < self.map_count; index++)
		self.maps[index] = self.maps[index + 1];
	thread_depart();
}

int xpfo_kunmap(struct xpfo_tenant *tenant, void *addr, size_t len)
{
	int err = tenant_check(tenant);

	if (err)
		return err;
	for (unsigned i = self.map_count; self.admitted == tenant && i--;) {
		if (is_on(self.maps[i], addr, len)) {
			unmap(i);
			return 0;
		}
	}
	return tenant->dead ? fail_destroyed() : fail(EINVAL, "this thread holds no kmap of exactly that range");
}

void windows_unwind(unsigned count)
{
	while (self.map_count > count)
		unmap(self.map_count - 1);
}
