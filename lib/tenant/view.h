/* SPDX-License-Identifier: MIT */
/* Opening and closing the tenant view. */
#pragma once

#include "tenant/area.h"

/* The calling thread has passed the gate. These three take the tenant's lock. */
MUST_USE int view_enter(struct xpfo_tenant *tenant);
void view_leave(struct xpfo_tenant *tenant);

/* The tenant is empty, and is losing its key. */
void view_evict(struct xpfo_tenant *tenant);

/* The rest are called with the lock held, and do nothing while the view is closed. */

/* Opens closed pages as their flags say. */
MUST_USE int view_add(struct xpfo_tenant *tenant, struct piece piece);

/* Closes open pages. */
MUST_USE int view_remove(struct xpfo_tenant *tenant, struct piece piece);

/* Sets the rights of open pages, whose flags do not yet say so. */
MUST_USE int view_change(struct xpfo_tenant *tenant, struct piece piece, enum os_access access);

/* Undo a view_add() and a view_remove(). */
void view_undo_add(struct xpfo_tenant *tenant, struct piece piece);
void view_undo_remove(struct xpfo_tenant *tenant, struct piece piece);

/* Gives the view mappings of its own, so that a switch neither splits nor merges any, or takes them away. */
void view_set_apart(struct xpfo_tenant *tenant, bool apart);
