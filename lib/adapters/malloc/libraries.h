/* SPDX-License-Identifier: MIT */
/* Common libraries that would leave their state for the process in the first tenant to use them. */
#pragma once

/* Comes before the program's first use of any of them. */
void libraries_start(void);

/* Initialises them, once. It comes as late as it can, as a library that is initialised can no longer be configured. */
void libraries_prepare(void);
