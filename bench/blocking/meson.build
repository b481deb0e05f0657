# SPDX-License-Identifier: MIT
# What xpfo-blocking costs. The program does not link it, so that it can run with and without.

executable('bench-blocking', 'waits.c', dependencies: xpfo_dep)
