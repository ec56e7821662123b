cmake_minimum_required(VERSION 3.25)
project(Paddock VERSION 0.1.0 LANGUAGES CXX)

option(PADDOCK_TESTS "Define the test and benchmark programs" ON)
option(PADDOCK_FUZZ "Build the fuzz targets and nothing else that runs (needs clang)" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")

include(cmake/Toolchain.cmake)
include(cmake/Layers.cmake)
include(cmake/Embed.cmake)

add_subdirectory(src)
if(PADDOCK_FUZZ)
  add_subdirectory(tests/fuzz)
elseif(PADDOCK_TESTS)
  add_subdirectory(tests/unit)
  add_subdirectory(bench)
endif()
