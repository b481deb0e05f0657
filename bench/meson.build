# SPDX-License-Identifier: MIT
# What the testbed and the benchmarks against peers share.

google_benchmark = dependency('benchmark', required: wanted)
if not google_benchmark.found()
  subdir_done()
endif

bench_common = static_library('bench-common', 'common/check.cc', 'common/cpus.cc', 'common/shootdowns.cc',
  dependencies: [xpfo_dep, threads])
bench_dep = declare_dependency(link_with: bench_common, include_directories: '.',
  dependencies: [xpfo_dep, threads, google_benchmark])

subdir('testbed')
xpfo_bench = executable('xpfo-bench', testbed_untimed, link_with: testbed_timed, install: true,
  cpp_args: testbed_args, dependencies: testbed_deps, override_options: one_unit + ['optimization=0'])
test('xpfo-bench', find_program('python3', required: wanted, disabler: true),
  args: [files('testbed/test_command.py'), xpfo_bench], suite: 'bench', timeout: 180)

subdir('blocking')
subdir('peers')
subdir('server')
subdir('service')
