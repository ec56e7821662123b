# Compiler flags and third-party libraries.

set(PADDOCK_SANITIZE "" CACHE STRING "Sanitizers for the host's code, such as address,undefined")

# One translation unit for each folder. Parsing Boost is most of the work, and this does it a dozen times
# instead of a hundred. Names in anonymous namespaces must therefore be unique within a folder.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# Each compiler needs up to 1.5 GiB, and the machine may have many cores and little memory.
cmake_host_system_information(RESULT memory_mib QUERY TOTAL_PHYSICAL_MEMORY)
math(EXPR compilers "(${memory_mib} + 500) / 1500")
if(compilers LESS 1)
  set(compilers 1)
endif()
set_property(GLOBAL PROPERTY JOB_POOLS compile=${compilers})
set(CMAKE_JOB_POOL_COMPILE compile)

set(CMAKE_CXX_FLAGS_RELEASE "-O2")
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffunction-sections
                    "-ffile-prefix-map=${PROJECT_SOURCE_DIR}/="
                    -fstack-protector-strong -fstack-clash-protection)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # g++ 12 raises these falsely in coroutines, unity files and inlined std::string code.
  add_compile_options(-Wno-mismatched-new-delete -Wno-maybe-uninitialized -Wno-restrict -Wno-subobject-linkage)
endif()
add_compile_definitions(_FORTIFY_SOURCE=2 _GLIBCXX_ASSERTIONS NDEBUG BOOST_ASIO_SEPARATE_COMPILATION
                        BOOST_ASIO_NO_DEPRECATED)
add_link_options(-Wl,--gc-sections,--as-needed,-z,relro,-z,now)
# For quoted includes only, so that src/sys/ never stands in for the C library's <sys/...>.
add_compile_options("-iquote${PROJECT_SOURCE_DIR}/src" "-iquote${PROJECT_BINARY_DIR}/embedded")

# Boost's small libraries go in statically, which the agent needs and the CLI starts sooner for.
set(Boost_USE_STATIC_LIBS ON)
find_package(Boost 1.81 REQUIRED COMPONENTS json url)
find_package(OpenSSL 3 REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(LibArchive REQUIRED)
find_package(Threads REQUIRED)
find_package(spdlog REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(CLI11 REQUIRED)
find_library(NGHTTP2 libnghttp2.a REQUIRED)
find_package(ZLIB REQUIRED)
find_library(ZSTD zstd REQUIRED)
find_library(ARCHIVE_STATIC libarchive.a REQUIRED)
find_library(ZLIB_STATIC libz.a REQUIRED)
find_library(FUSE_STATIC libfuse3.a REQUIRED)
find_library(WSLAY wslay REQUIRED)
find_library(CARES cares REQUIRED)
find_library(LDNS ldns REQUIRED)
find_library(IDN2 idn2 REQUIRED)
find_library(PSL psl REQUIRED)
find_library(SECCOMP seccomp REQUIRED)
find_library(EXT2FS ext2fs REQUIRED)
find_library(COM_ERR com_err REQUIRED)
find_library(ISAL isal REQUIRED)

function(paddock_sanitize target)
  if(PADDOCK_SANITIZE)
    target_compile_options(${target} PRIVATE -fsanitize=${PADDOCK_SANITIZE} -fno-sanitize-recover=all -O1 -g1
                           $<$<BOOL:${PADDOCK_FUZZ}>:-fsanitize=fuzzer-no-link>)
    target_link_options(${target} PUBLIC -fsanitize=${PADDOCK_SANITIZE})
  endif()
endfunction()
