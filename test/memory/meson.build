# SPDX-License-Identifier: MIT
# What a pool costs in memory and mappings, by the kernel's count.

# A program called memory would be found by #include <memory> in the next build.
suites += executable('footprint',
  'ledger_test.cc',
  'mappings_test.cc',
  'padding_test.cc',
  'records_test.cc',
  'room_test.cc',
  'shortage_test.cc',
  'visits_test.cc',
  dependencies: [harness_dep, liburing],
  override_options: one_unit,
)

machine = executable('machine', 'machine_test.cc', dependencies: harness_dep, override_options: one_unit)
foreach policy : ['batched', 'strict']
  test('machine.vm.' + policy, machine, args: '--gtest_brief=1', env: {'XPFO_TEST_POLICY': policy}, suite: 'vm-only')
endforeach
