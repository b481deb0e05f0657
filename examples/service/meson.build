# SPDX-License-Identifier: MIT
# The service of docs/retrofit.md. A sanitizer's malloc would displace xpfo-malloc.

if not (have_cpp and is_variable('xpfo_malloc_dep')) or get_option('b_sanitize') != 'none'
  subdir_done()
endif

service_deps = [threads]
foreach name : ['libxml-2.0', 'yaml-0.1', 'sqlite3']
  library = dependency(name, required: wanted, include_type: 'system')
  if not library.found()
    subdir_done()
  endif
  service_deps += library
endforeach

service = executable('service', 'service.cc', dependencies: [xpfo_malloc_dep, xpfo_blocking_dep, service_deps])

# The test and the benchmark link the same code in other ways.
service_code = {'objects': service.extract_all_objects(recursive: false), 'link_language': 'cpp'}
