cmake_minimum_required(VERSION 3.25)
project(Paddock VERSION 0.1.0 LANGUAGES CXX)

option(PADDOCK_TESTS "Define the unit tests, which need GoogleTest and RapidCheck" OFF)
option(PADDOCK_FUZZ "Define the fuzz targets, which need clang" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")

include(cmake/Toolchain.cmake)
include(cmake/Layers.cmake)
include(cmake/Embed.cmake)

add_subdirectory(src)
add_subdirectory(bench)
if(PADDOCK_TESTS)
  add_subdirectory(tests/unit)
endif()
if(PADDOCK_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
