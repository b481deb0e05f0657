/* SPDX-License-Identifier: MIT */
/* Intrusive, circular, doubly linked lists. */
#pragma once

#include "util/base.h"

struct list {
	struct list *next, *prev;
};

#define list_for_each(item, head, type, member)                                                                        \
	for (struct list *at_ = (head)->next; at_ != (head) && ((item) = container_of(at_, type, member), true);       \
	     at_ = at_->next)

static inline void list_init(struct list *head)
{
	head->next = head->prev = head;
}

static inline bool list_empty(const struct list *head)
{
	return head->next == head;
}

static inline void list_append(struct list *head, struct list *node)
{
	node->prev = head->prev;
	node->next = head;
	head->prev->next = node;
	head->prev = node;
}

/* Leaves node as an empty list, so removing it again is harmless. */
static inline void list_remove(struct list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
	list_init(node);
}

/* Moves all the nodes of a list in front of a node of another. */
static inline void list_move_before(struct list *head, struct list *node)
{
	if (list_empty(head))
		return;
	head->next->prev = node->prev;
	node->prev->next = head->next;
	head->prev->next = node;
	node->prev = head->prev;
	list_init(head);
}
