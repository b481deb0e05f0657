# SPDX-License-Identifier: MIT
# A meson project that builds libxpfo itself, from the repository that subprojects/libxpfo.wrap names.
project('user', 'c')

executable('user', '../user.c', dependencies: dependency('xpfo'))
