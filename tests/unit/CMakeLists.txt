find_library(RAPIDCHECK rapidcheck REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(unit-tests EXCLUDE_FROM_ALL ${sources})
target_link_libraries(unit-tests PRIVATE paddock_cli paddock_guest GTest::gtest_main ${RAPIDCHECK} ZLIB::ZLIB)
target_compile_options(unit-tests PRIVATE -O1)
paddock_sanitize(unit-tests)
