# SPDX-License-Identifier: MIT
# libxpfo-jemalloc. It is a library of its own because a program that links jemalloc gets it as malloc.

jemalloc = dependency('jemalloc', version: '>= 5.3.0',
  required: get_option('jemalloc').disable_auto_if(meson.is_subproject()))
if not jemalloc.found()
  subdir_done()
endif

libxpfo_jemalloc = both_libraries('xpfo-jemalloc', 'jemalloc.c',
  c_args: '-fno-plt',
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / '../xpfo.sym', '-Wl,-z,nodelete'],
  link_depends: '../xpfo.sym',
  dependencies: [xpfo_dep, jemalloc],
  gnu_symbol_visibility: 'hidden',
  version: meson.project_version(),
  install: true,
)

xpfo_jemalloc_dep = declare_dependency(link_with: libxpfo_jemalloc, dependencies: [xpfo_dep, jemalloc])
meson.override_dependency('xpfo-jemalloc', xpfo_jemalloc_dep)

pkgconfig.generate(libxpfo_jemalloc,
  description: 'jemalloc arenas on the pages of libxpfo tenants',
  requires: ['xpfo', jemalloc],
)
