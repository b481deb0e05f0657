# SPDX-License-Identifier: MIT
# A CMake project that finds an installed libxpfo.
cmake_minimum_required(VERSION 3.13)
project(user C)

find_package(PkgConfig REQUIRED)
pkg_check_modules(XPFO REQUIRED IMPORTED_TARGET xpfo)

add_executable(user ../user.c)
target_link_libraries(user PRIVATE PkgConfig::XPFO)
