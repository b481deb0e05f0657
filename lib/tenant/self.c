/* SPDX-License-Identifier: MIT */
/* What the library knows of the calling thread. */
#include "tenant/self.h"

THREAD_LOCAL struct thread self;
extern PRIVATE_API THREAD_LOCAL struct thread xpfo_private_self __attribute__((alias("self")));

void thread_start_afresh(void)
{
	os_notice_child();
	self = (struct thread){.generation = os_generation(),
	                       .maps = self.maps,
	                       .map_room = self.map_room,
	                       .cleanups = self.cleanups,
	                       .cleanup_room = self.cleanup_room,
	                       .host_scope = self.host_scope};
}
