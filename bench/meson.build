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
