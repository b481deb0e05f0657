/* SPDX-License-Identifier: MIT */
/* Gathers the static library's code, so that os/unwind.c can tell it from the program's. */
SECTIONS {
	xpfo_text : { *(.text .text.*) }
}
