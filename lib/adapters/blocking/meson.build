# SPDX-License-Identifier: MIT
# libxpfo-blocking. It is shared only, as it finds the functions that it wraps through the dynamic loader.

cond_version = host_machine.cpu_family() == 'x86_64' ? 'GLIBC_2.3.2' : 'GLIBC_2.17'
blocking_sym = configure_file(input: 'blocking.sym.in', output: 'blocking.sym',
  configuration: {'VERSION': cond_version})

libxpfo_blocking = shared_library('xpfo-blocking',
  'c11.c',
  'children.c',
  'conditions.c',
  'connections.c',
  'descriptors.c',
  'futex.c',
  'handlers.c',
  'libc.c',
  'locks.c',
  'parking.c',
  'polls.c',
  'reads.c',
  'sleeps.c',
  'transfer.c',
  'wait.c',
  'writes.c',
  # The headers must not rename the wrappers, nor let the compiler drop their checks for NULL. For exceptions, see
  # run_cancellable().
  c_args: ['-U_FORTIFY_SOURCE', '-U_FILE_OFFSET_BITS', '-fno-delete-null-pointer-checks', '-fno-exceptions',
    '-fasynchronous-unwind-tables', '-fno-plt', '-fno-sanitize=all'],
  include_directories: [public_include, private_include],
  link_with: libxpfo,
  link_args: ['-Wl,--version-script=' + meson.current_build_dir() / 'blocking.sym', '-Wl,-z,nodelete',
    '-Wl,-Bsymbolic-functions'],
  link_depends: blocking_sym,
  dependencies: threads,
  gnu_symbol_visibility: 'hidden',
  install_rpath: '$ORIGIN',
  version: meson.project_version(),
  install: true,
)

# A program may wait only through other libraries, and --as-needed would then drop this one. It is one word so that
# no build system reorders it.
always_link = '-Wl,--push-state,--no-as-needed,@0@,--pop-state'

xpfo_blocking_dep = declare_dependency(
  link_with: libxpfo_blocking,
  link_args: always_link.format(libxpfo_blocking.full_path()),
  dependencies: xpfo_dep,
)
meson.override_dependency('xpfo-blocking', xpfo_blocking_dep)

pkgconfig.generate(
  name: 'xpfo-blocking',
  description: 'Inside a libxpfo tenant, calls that have to wait do so outside',
  libraries: ['-L${libdir}', always_link.format('${libdir}/libxpfo-blocking.so')],
  requires: 'xpfo',
)
