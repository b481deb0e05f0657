# SPDX-License-Identifier: MIT
# The example service, and its twin without xpfo-malloc, which must leak.

if not is_variable('service')
  subdir_done()
endif

test('service', find_program('python3', required: wanted, disabler: true), suite: 'examples', timeout: 300, args: [
  '-B',
  files('test_service.py'),
  service,
  executable('service-without-malloc', dependencies: [xpfo_blocking_dep, service_deps], kwargs: service_code),
  shared_module('probe', 'probe.cc', '../adapters/host_scan.cc', dependencies: xpfo_dep, override_options: one_unit),
])
