/* SPDX-License-Identifier: MIT */
/* The memory limit of the process's control group. */
#pragma once

#include "util/base.h"

/* The bytes left under the tightest limit, counting files' cached pages as free. SIZE_MAX if there is no limit. */
size_t os_memory_headroom(void);
