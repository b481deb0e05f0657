# SPDX-License-Identifier: MIT
# Guarded calls: private stacks, crashes, time limits and waiting. The arm64 lane builds these files too.

calls = executable('guarded-calls', 'endings.c', 'locals.c', 'main.c', 'stack.c', 'waiting.c', 'wrappers.c',
  dependencies: xpfo_dep)
foreach policy : ['batched', 'strict']
  test('calls.' + policy, calls, args: policy, suite: policy, timeout: 300)
endforeach
test('calls.vm.keys', calls, args: 'keys', suite: 'vm-only', timeout: 120)

valgrind = find_program('valgrind', required: wanted)
if valgrind.found()
  test('calls.valgrind', valgrind, args: ['--quiet', '--error-exitcode=1', calls], suite: 'nosan', timeout: 300)
endif
