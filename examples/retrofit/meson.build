# SPDX-License-Identifier: MIT
# The programs of docs/retrofit.md. Each checks what it claims, so each is a test as well.

# Sanitizers lose track of a stack that swapcontext() moves to another thread.
test('retrofit.fibers', executable('fibers', 'fibers.c', dependencies: [xpfo_dep, threads]), suite: 'nosan')
test('retrofit.io_uring', executable('io_uring', 'io_uring.c', dependencies: [xpfo_dep, liburing]), suite: 'examples')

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
