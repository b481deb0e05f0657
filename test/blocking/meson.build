# SPDX-License-Identifier: MIT
# xpfo-blocking. A sanitizer calls the wrappers before it is ready for instrumented code, so none of this runs under one.

# It does not link xpfo-blocking, so that it can run with and without.
blocking_cases = executable('blocking-cases', 'locks.c', 'main.c', 'places.c', 'stress.c', 'transfers.c', 'waits.c',
  dependencies: xpfo_dep, override_options: 'optimization=1', c_args: ['-foptimize-sibling-calls', '-U_FORTIFY_SOURCE'])
test('blocking.cases', find_program('same-results'), args: [blocking_cases, libxpfo_blocking, libxpfo_malloc],
  suite: 'nosan', timeout: 300)

test('blocking.cxx', executable('blocking-cxx', 'cxx.cc', dependencies: xpfo_blocking_dep,
  override_options: 'optimization=0'), suite: 'nosan', timeout: 120)
