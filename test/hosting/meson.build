# SPDX-License-Identifier: MIT
# What the host program may do to the process, and what the library must not do to it.

suites += executable('hosting',
  'children_test.cc',
  'descriptors_test.cc',
  'graves_test.cc',
  'rights_test.cc',
  'threads_test.cc',
  dependencies: [harness_dep, liburing],
  override_options: one_unit,
)

# These create 65,536 tenants several times over, which is too slow to repeat in each lane.
test('grave_life', executable('grave-life', 'grave_life_test.cc', dependencies: harness_dep, override_options: one_unit),
  args: '--gtest_brief=1', suite: 'nosan', timeout: 300)
