/* SPDX-License-Identifier: MIT */
/* Functions that end in a tail call, and so leave the return address of whoever called them. */
#include "shared.h"

static char *text;
static pthread_t started;

static void end_in_asprintf(void *unused)
{
	(void)unused;
	asprintf(&text, "pin=%d", 1234); // NOLINT(cert-err33-c): a check would keep the frame
}

static void end_item_in_asprintf(void *unused, int err)
{
	(void)unused;
	asprintf(&text, "error=%d", err); // NOLINT(cert-err33-c)
}

static void *end_in_strdup(void *source)
{
	return strdup(source);
}

static void end_in_pthread_create(void *unused)
{
	(void)unused;
	pthread_create(&started, NULL, end_in_strdup, "text");
}

CASE(a_tail_call_is_the_programs, 0)
{
	struct xpfo_batch *batch = NULL;
	void *copy = NULL;

	IN(alice, end_in_asprintf, NULL);
	EXPECT(xpfo_owner(text) == alice);
	EXPECT(!xpfo_batch_create(NULL, &batch) && !xpfo_batch_add(batch, bob, end_item_in_asprintf, NULL));
	EXPECT(!xpfo_batch_run(batch) && xpfo_owner(text) == bob);
	IN(alice, end_in_pthread_create, NULL);
	EXPECT(!pthread_join(started, &copy) && xpfo_owner(copy) == alice);
}
