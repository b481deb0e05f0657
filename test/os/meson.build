# SPDX-License-Identifier: MIT
# Parts of lib/os that the public calls reach only on a machine with protection keys or a memory limit.

test('cgroup', executable('cgroup', 'cgroup_test.c',
  link_args: '-Wl,--wrap=os_read_text,--wrap=os_read_number',
  dependencies: insides_dep,
))

# TSan crashes on the signal that this sends.
if get_option('b_sanitize') != 'thread'
  test('siblings', executable('siblings', 'siblings_test.c',
    link_args: '-Wl,--wrap=os_keys_deny_on_return',
    dependencies: insides_dep,
  ))
endif
