# SPDX-License-Identifier: MIT
# The deferred policy's deadline. It is a program of its own, because it replaces the clock.

deadline = executable('deadline', 'clock.cc', 'deadline_test.cc', dependencies: harness_dep, override_options: one_unit)

test('deadline.deferred', deadline, args: '--gtest_brief=1', suite: 'deferred', timeout: 300)
test('deadline.no_features', deadline, args: '--gtest_brief=1', env: {'XPFO_TEST_DISABLE': 'all'}, suite: 'no_features',
  timeout: 300)
