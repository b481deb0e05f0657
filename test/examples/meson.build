# SPDX-License-Identifier: MIT
# End-to-end tests of the first example, the demo and the Lua server.

if not is_variable('lua_server')
  subdir_done()
endif

examples_test = executable('examples',
  'demo_test.cc',
  'program.cc',
  'script_test.cc',
  'server_input_test.cc',
  'server_test.cc',
  'server_time_test.cc',
  cpp_args: [
    '-DFIRST="@0@"'.format(first_example.full_path()),
    '-DDEMO="@0@"'.format(demo.full_path()),
    '-DLUA_SERVER="@0@"'.format(lua_server.full_path()),
  ],
  dependencies: [harness_dep, script_dep],
  override_options: one_unit,
)
test('lua-examples', examples_test, args: '--gtest_brief=1', depends: [first_example, demo, lua_server], timeout: 120)

# The server is an argument only so that it is copied into the machine.
test('lua-examples.vm', examples_test, args: ['--gtest_brief=1', '--gtest_filter=*/keys', lua_server],
  suite: ['vm-only', 'newest'])
