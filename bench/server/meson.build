# SPDX-License-Identifier: MIT
# The library that compare.py preloads into the example server to leave its tenants open.

# A sanitizer's runtime must be loaded first, and a static libxpfo does not export the call that this needs.
if get_option('b_sanitize') != 'none' or get_option('default_library') == 'static'
  subdir_done()
endif

never_close = shared_module('never-close', 'never_close.c',
  dependencies: [xpfo_dep.partial_dependency(includes: true), threads])

test('never-close', executable('test-never-close', 'test_never_close.c', dependencies: xpfo_dep),
  env: {'LD_PRELOAD': never_close.full_path()}, depends: never_close, suite: 'bench')
