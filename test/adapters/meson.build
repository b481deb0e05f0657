# SPDX-License-Identifier: MIT
# The adapters' suites. jemalloc and the OpenSSL hooks each take over a process's allocations, so each has its own.

suites += executable('adapters', 'cxx_test.cc', 'hooks_test.cc', 'host_scan.cc', 'io_test.cc', 'seccomp_test.cc',
  cpp_args: '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
  dependencies: [harness_dep, liburing], override_options: one_unit)

# A sanitizer replaces malloc, and these tests are about a program whose malloc is jemalloc's.
if is_variable('xpfo_jemalloc_dep') and get_option('b_sanitize') == 'none'
  suites += executable('jemalloc', 'jemalloc_test.cc',
    dependencies: [harness_dep, xpfo_jemalloc_dep], override_options: one_unit)
endif

if is_variable('signer_dep')
  suites += executable('signer', 'host_scan.cc', 'signer_test.cc',
    cpp_args: '-DSIGN_PROGRAM="@0@"'.format(sign_example.full_path()), link_depends: sign_example,
    dependencies: [harness_dep, signer_dep], override_options: one_unit)
endif
