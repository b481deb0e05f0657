# SPDX-License-Identifier: MIT
# The parts of xpfo-bench. Each is one unity build, since most of the time would go on the same headers.

testbed_deps = [bench_dep]
foreach name : ['fmt', 'gsl', 'jsoncpp']
  testbed_deps += dependency(name, required: wanted, include_type: 'system', disabler: true)
endforeach
if not meson.get_compiler('cpp').check_header('kainjow/mustache.hpp', required: wanted)
  testbed_deps += disabler()
endif

# Members that a designated initialiser leaves out are meant to be empty.
testbed_args = ['-DXPFO_BENCH_VERSION="@0@"'.format(meson.project_version()), '-Wno-missing-field-initializers']
one_unit = ['unity=on', 'unity_size=100']

testbed_timed = static_library('testbed-timed',
  'experiments/build.cc', 'experiments/discard.cc', 'experiments/experiments.cc', 'experiments/exposure.cc',
  'experiments/handoff.cc', 'experiments/primitives.cc', 'experiments/protect.cc',
  'measure/crew.cc', 'measure/rounds.cc',
  cpp_args: testbed_args, dependencies: testbed_deps, override_options: one_unit)

testbed_untimed = files(
  'main.cc', 'options.cc', 'results.cc', 'measure/machine.cc',
  'report/compare.cc', 'report/document.cc', 'report/gnuplot.cc', 'report/plots.cc', 'report/ratios.cc',
  'report/sources.cc', 'report/statistics.cc', 'report/tables.cc',
)
