/* SPDX-License-Identifier: MIT */
/* Keeps the library's code in memory. */
#include "os/pin.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/auxv.h>

/* The linker defines these for the object that holds this code. A fully static program has no dynamic section. */
extern const ElfW(Ehdr) __ehdr_start __attribute__((weak));
#pragma weak _DYNAMIC

static bool is_in_the_program(void)
{
	return &__ehdr_start && (uintptr_t)&__ehdr_start + __ehdr_start.e_phoff == getauxval(AT_PHDR);
}

static bool is_linked_to_stay(void)
{
	for (const ElfW(Dyn) *entry = _DYNAMIC; entry && entry->d_tag != DT_NULL; entry++)
		if (entry->d_tag == DT_FLAGS_1)
			return entry->d_un.d_val & DF_1_NODELETE;
	return false;
}

static bool ask_the_loader(const void *addr)
{
	Dl_info info;
	struct link_map *object;

	/* The loader cannot unload an object that it does not know, or the program, which has no name. */
	if (!dladdr1(addr, &info, (void **)&object, RTLD_DL_LINKMAP) || !object->l_name[0])
		return true;
	return dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) != NULL;
}

int os_pin_library(void)
{
	static atomic_bool pinned;

	/* The loader comes last, because a constructor that holds its lock may be waiting for this thread. */
	if (!pinned && (is_in_the_program() || is_linked_to_stay() || ask_the_loader(&pinned)))
		pinned = true;
	return pinned ? 0 : -ENOMEM;
}
