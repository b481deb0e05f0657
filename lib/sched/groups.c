/* SPDX-License-Identifier: MIT */
/* Finds a tenant's group in constant time. */
#include "sched/groups.h"

#include "util/memory.h"

static struct group **bucket_of(const struct groups *groups, const struct xpfo_tenant *tenant)
{
	uint64_t hash = (uintptr_t)tenant * 0x9e3779b97f4a7c15ULL;

	return &groups->buckets[(hash >> 32) & (groups->size - 1)];
}

static void insert(struct groups *groups, struct group *group)
{
	struct group **bucket = bucket_of(groups, group->tenant);

	group->next_in_bucket = *bucket;
	*bucket = group;
	groups->count++;
}

static int grow(struct groups *groups)
{
	struct groups larger = {.size = max(2 * groups->size, 64)};

	larger.buckets = own_calloc(larger.size, sizeof(struct group *));
	if (!larger.buckets)
		return fail_no_memory();
	for (size_t i = 0; i < groups->size; i++) {
		for (struct group *group = groups->buckets[i], *next; group; group = next) {
			next = group->next_in_bucket;
			insert(&larger, group);
		}
	}
	own_free(groups->buckets);
	*groups = larger;
	return 0;
}

struct group *groups_find(const struct groups *groups, const struct xpfo_tenant *tenant)
{
	struct group *group = groups->count ? *bucket_of(groups, tenant) : NULL;

	while (group && group->tenant != tenant)
		group = group->next_in_bucket;
	return group;
}

int groups_add(struct groups *groups, struct xpfo_tenant *tenant, struct group **out)
{
	int err = 2 * groups->count < groups->size ? 0 : grow(groups);

	if (err)
		return err;

	struct group *group = own_malloc(sizeof(*group));

	if (!group)
		return fail_no_memory();
	*group = (struct group){.tenant = xpfo_tenant_ref(tenant)};
	insert(groups, group);
	*out = group;
	return 0;
}

void groups_remove(struct groups *groups, struct group *group)
{
	struct group **at = bucket_of(groups, group->tenant);

	while (*at != group)
		at = &(*at)->next_in_bucket;
	*at = group->next_in_bucket;
	groups->count--;
	xpfo_tenant_unref(group->tenant);
	own_free(group);
}

void groups_destroy(struct groups *groups)
{
	own_free(groups->buckets);
}
