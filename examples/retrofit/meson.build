# SPDX-License-Identifier: MIT
# The programs of docs/retrofit.md. Each checks what it claims, so each is a test as well.

retrofits = {
  'fibers': threads,
  'io_uring': liburing,
  'sqlite': dependency('sqlite3', required: wanted),
  'zlib': dependency('zlib', required: wanted),
}
foreach name, library : retrofits
  if library.found()
    # Sanitizers lose track of a stack that swapcontext() moves to another thread.
    test('retrofit.' + name, executable(name, name + '.c', dependencies: [xpfo_dep, library]),
      suite: name == 'fibers' ? 'nosan' : 'examples')
  endif
endforeach

if have_cpp
  test('retrofit.containers',
    executable('containers', 'containers.cc', dependencies: xpfo_dep, override_options: 'cpp_std=c++17'),
    suite: 'examples')
endif

libcrypto = dependency('libcrypto', version: '>= 3.0', required: wanted)
if libcrypto.found()
  # Lazy binding saves the vector registers, and any key bytes in them, on the stack.
  signer_dep = declare_dependency(link_with: static_library('signer', 'signer.c', dependencies: [xpfo_dep, libcrypto]),
    link_args: '-Wl,-z,now', include_directories: '.', dependencies: [xpfo_dep, libcrypto, threads])
  sign_example = executable('sign', 'sign.c', dependencies: signer_dep)
endif
