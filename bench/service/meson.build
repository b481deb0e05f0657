# SPDX-License-Identifier: MIT
# The example service with no isolation, which throughput.py compares it with.

if is_variable('service')
  executable('service-unisolated', 'no_tenants.c', include_directories: public_include, dependencies: service_deps,
    kwargs: service_code)
endif
