/* SPDX-License-Identifier: MIT */
/* Keeps the library's code in memory. libxpfo-jemalloc has a copy of this, so it uses nothing else in the library. */
#pragma once

/*
 * Makes dlclose() leave the program or shared object that holds this code loaded, since threads and handlers will point
 * into it. It may take the loader's lock, under which constructors run, so the caller must hold no lock.
 * Returns 0 or -ENOMEM.
 */
__attribute__((warn_unused_result)) int os_pin_library(void);
