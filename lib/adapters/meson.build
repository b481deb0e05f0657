# SPDX-License-Identifier: MIT
# libxpfo-jemalloc. It is a library of its own because a program that links jemalloc gets it as malloc.

jemalloc = dependency('jemalloc', version: '>= 5.3.0',
  required: get_option('jemalloc').disable_auto_if(meson.is_subproject()))
if not jemalloc.found()
  subdir_done()
endif

jemalloc_objects = static_library('xpfo-jemalloc-objects', 'jemalloc.c', '../os/pin.c',
  c_args: '-fno-plt',
  include_directories: [public_include, private_include],
  dependencies: [threads, jemalloc],
  gnu_symbol_visibility: 'hidden',
  pic: true,
)

libxpfo_jemalloc = shared_library('xpfo-jemalloc',
  link_whole: jemalloc_objects,
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'jemalloc.sym', '-Wl,-z,nodelete'],
  link_depends: 'jemalloc.sym',
  dependencies: [xpfo_dep, jemalloc],
  version: meson.project_version(),
  install: true,
)

# Like libxpfo.a, the static library is one object whose hidden symbols are local.
jemalloc_merged = custom_target(input: jemalloc_objects, output: 'jemalloc-merged.o',
  command: [cc.cmd_array(), '-r', '-nostdlib', finish_lto, '-o', '@OUTPUT@', '-Wl,--whole-archive', '@INPUT@'],
)
jemalloc_sealed = custom_target(input: jemalloc_merged, output: 'xpfo-jemalloc.o',
  command: [find_program('objcopy'), '--localize-hidden', '@INPUT@', '@OUTPUT@'],
)
static_library('xpfo-jemalloc', jemalloc_sealed, dependencies: [threads, jemalloc], install: true)

xpfo_jemalloc_dep = declare_dependency(link_with: libxpfo_jemalloc, dependencies: [xpfo_dep, jemalloc])
meson.override_dependency('xpfo-jemalloc', xpfo_jemalloc_dep)

pkgconfig.generate(libxpfo_jemalloc,
  description: 'jemalloc arenas on the pages of libxpfo tenants',
  requires: ['xpfo', jemalloc],
)
